"""Records the operators that a step runs, and from then on calls just those.

A small model spends a third of its step in modules, autograd and Python. A replay has none of them.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from nnspec.lowering.recording import Operation, Recorder, Variable

Groups = Sequence[Sequence[Any]]
Function = Callable[..., Groups]

_GLOBAL_HOOKS = [
    table for name, table in vars(nn.modules.module).items() if re.match("_global_.*ward.*hooks$", name)
]


class Replayed:
    """Stands for a function of CPU tensors that keeps no state in Python.

    The values of the module's weights and buffers may change, and nothing else about it.
    """

    def __init__(self, function: Function, module: nn.Module) -> None:
        self._function, self._module = function, module
        self._replays: dict[Any, Function] = {}
        self._settings = _settings_of(module)
        self.is_possible = not any(_GLOBAL_HOOKS)

    def notice_changes(self) -> None:
        """Once other code has hooked, frozen or changed a part of the module, the function itself runs."""
        self.is_possible &= not any(_GLOBAL_HOOKS) and _settings_of(self._module) == self._settings

    def __call__(self, *inputs: Tensor) -> Groups:
        if not self.is_possible:
            return self._function(*inputs)
        kind = tuple([(x.shape, x.stride(), x.dtype) for x in inputs])
        replay = self._replays.get(kind)
        return replay(*inputs) if replay else self._record(kind, inputs)

    def _record(self, kind: Any, inputs: Sequence[Tensor]) -> Groups:
        dice, buffers = torch.get_rng_state(), {buffer: buffer.clone() for buffer in self._module.buffers()}
        with Recorder(inputs) as recorder:
            results = self._function(*inputs)
        outputs = recorder.operands(results)
        self.is_possible = recorder.is_faithful
        if self.is_possible:
            self._replays[kind] = _Source().function(recorder, outputs)
            return results
        # Recording rounds otherwise, and a run must not depend on the step at which it was resumed.
        torch.set_rng_state(dice)
        for buffer, before in buffers.items():
            buffer.copy_(before)
        return self._function(*inputs)


def _settings_of(root: nn.Module) -> list[Any]:
    def described(value: Any) -> Any:
        if isinstance(value, Tensor):
            hooks = value._backward_hooks, value._post_accumulate_grad_hooks
            return id(value), value.data_ptr(), value.requires_grad, described(hooks)
        if isinstance(value, dict):
            return {key: described(part) for key, part in value.items() if key != "training"}
        return [described(part) for part in value] if isinstance(value, list | tuple) else value

    return [(type(module), described(vars(module))) for module in root.modules()]


def gradients_of(loss: Tensor, weights: Sequence[Tensor]) -> list[Tensor | None]:
    """As `backward` would leave them: each laid out like its weight, in memory of its own."""
    learning = [weight for weight in weights if weight.requires_grad]
    found, storages = {}, set()
    for weight, gradient in zip(
        learning, torch.autograd.grad(loss, learning, allow_unused=True), strict=True
    ):
        if gradient is not None:
            if gradient.untyped_storage().data_ptr() in storages or not _lie_alike(gradient, weight):
                gradient = torch.empty_like(weight).copy_(gradient)
            storages.add(gradient.untyped_storage().data_ptr())
            found[weight] = gradient
    return [found.get(weight) for weight in weights]


def _lie_alike(a: Tensor, b: Tensor) -> bool:
    return a.layout == b.layout and a.stride() == b.stride()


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
