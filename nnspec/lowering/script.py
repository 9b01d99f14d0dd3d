"""Turns a function's recorded operators into straight Python, with no modules and no autograd."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from nnspec.lowering.recording import Operation, Recorder, Variable
from nnspec.lowering.replay import Function, Groups, Replayed


class Scripted(Replayed):
    """For the CPU."""

    def _prepare(self, inputs: Sequence[Tensor]) -> tuple[Groups, Function | None]:
        dice, buffers = torch.get_rng_state(), {buffer: buffer.clone() for buffer in self._module.buffers()}
        with Recorder(inputs) as recorder:
            results = self._function(*inputs)
        outputs = recorder.operands(results)
        if recorder.is_faithful:
            return results, _Source().function(recorder, outputs)
        # Recording rounds otherwise, and a run must not depend on the step at which it was resumed.
        torch.set_rng_state(dice)
        for buffer, before in buffers.items():
            buffer.copy_(before)
        return self._function(*inputs), None


class _Source:
    """Python for a list of operations. Every value in it is a name, so no text of a spec can enter."""

    def __init__(self) -> None:
        self._names: dict[Variable, str] = {}
        self._constants: dict[str, Any] = {"without_autograd": torch._C._AutoDispatchBelowADInplaceOrView}

    def function(self, recorder: Recorder, outputs: Any) -> Function:
        needed = set(_variables(outputs))
        backwards = [f"return {self._code(outputs)}"]
        for operation in reversed(recorder.operations):
            reads = list(_variables([operation.arguments, list(operation.named.values())]))
            results = set(_variables(operation.result))
            if operation.operator.is_view and needed.isdisjoint(results):
                continue
            # What is freed early is still in the cache when it is used again.
            backwards += [f"del {self._code(variable)}" for variable in {*reads, *results} - needed]
            backwards.append(f"{self._code(operation.result, '_')} = {self._call(operation)}")
            needed.update(reads)
        lines = [f"{self._code(recorder.inputs)} = inputs", *reversed(backwards)]
        exec("\n  ".join(["def replay(*inputs):\n with without_autograd():", *lines]), self._constants)
        replay: Function = self._constants["replay"]
        return replay

    def _call(self, operation: Operation) -> str:
        arguments = [self._code(value) for value in operation.arguments]
        if torch.Tag.inplace_view in operation.operator.tags:
            # The variable may also stand for another tensor, which keeps its shape.
            arguments[0] += ".detach()"
        arguments += [f"{keyword}={self._code(value)}" for keyword, value in operation.named.items()]
        return f"{self._code(operation.call)}({', '.join(arguments)})"

    def _code(self, value: Any, nothing: str = "None") -> str:
        if isinstance(value, Variable):
            return self._names.setdefault(value, f"v{len(self._names)}")
        if isinstance(value, list):
            return f"[{', '.join(self._code(part, nothing) for part in value)}]"
        if value is None:
            return nothing
        name = f"c{len(self._constants)}"
        self._constants[name] = value
        return name


def _variables(value: Any) -> Iterator[Variable]:
    if isinstance(value, Variable):
        yield value
    elif isinstance(value, list):
        for part in value:
            yield from _variables(part)
