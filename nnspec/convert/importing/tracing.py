"""Runs a module on the meta device, and turns each call in its `forward` into steps."""

from __future__ import annotations

import inspect
import random
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from nnspec.builder.plugin_signature import describe_failure
from nnspec.convert.importing.arguments import entry_of
from nnspec.convert.importing.functions import Functions
from nnspec.convert.importing.inputs import Input
from nnspec.convert.importing.layers import apply_module
from nnspec.convert.importing.program import Program
from nnspec.convert.importing.state import State
from nnspec.convert.importing.steps import (
    Names,
    Step,
    Unsupported,
    Value,
    refusal,
    run_on_meta,
    tensors_in,
    users_line,
)
from nnspec.diagnostics import SpecError
from nnspec.graph import BATCH, Tensor, Trait

_READS_VALUES = {"__bool__", "__int__", "__float__", "__index__", "item", "tolist", "numpy", "__array__"}
_READS_VALUES |= {"nonzero", "masked_select", "unique", "equal", "allclose", "_pack_padded_sequence"}
_MAKES_CONSTANT = {"new_zeros", "new_ones", "new_full", "new_empty", "new_tensor"}
_MAKES_CONSTANT |= {"zeros_like", "ones_like", "full_like", "empty_like"}
_IDLE_QUESTIONS = {"__bool__": False, "_nested_tensor_from_mask_left_aligned": False, "__float__": 1.0}
"""What layers ask of values to no effect on shapes: a Transformer of its masks, a norm of its counter."""
_PLUGIN_HELP = "a module that a spec cannot spell out can be registered as a layer, and given with --plugin"


class Pass(NamedTuple):
    """One run of a container's `forward`."""

    path: Names
    steps: list[Step]


class Trace(NamedTuple):
    inputs: dict[str, Value]
    steps: list[Step]
    outputs: list[Value]
    passes: list[Pass]
    classes: dict[Names, str]
    """The class of each module that has a weight somewhere in it."""
    unused: list[str]
    """The keys of the `state_dict` that `forward` never reads."""


def trace(module: nn.Module, inputs: Mapping[str, Input], training: bool) -> Trace:
    state = State(module)
    shapes = [*(each.shape for each in inputs.values()), *(each.shape for each in state.real.values())]
    program = Program(_free_prime({size for shape in shapes for size in shape}), state)
    tracer = _Tracer(program)
    tensors = [each.empty(program.batch) for each in inputs.values()]
    values = {
        name: Step(None, hint=name).result(Tensor((BATCH, *each.shape), each.dtype))
        for name, each in inputs.items()
    }
    with torch.enable_grad(), torch.random.fork_rng(devices=[]), warnings.catch_warnings(action="ignore"):
        for tensor, value in zip(tensors, values.values(), strict=True):
            program.bind(tensor, value)
        state.model.train(training)
        chance = _other_generators()
        with explained(), tracer:
            returned = tensors_in(state.model(*tensors))
        if chance != _other_generators():
            raise refusal(
                "forward draws from Python's or NumPy's random numbers, which no layer of a spec does"
            )
        with tracer.translating("the result"):
            if not returned or any(program.batch_axis(each.shape) != 0 for each in returned):
                raise Unsupported("has to be tensors that have the batch as their first axis")
            outputs = [program.read(each) for each in returned]
        unused = []
        with tracer.translating("the module"):
            tracer.declare_aliases()
            for step in state.leftovers() if training else ():
                program.place(step)
                unused.append(".".join(step.path or ()))
    classes = {path: type(state.modules[path]).__name__ for path in state.holders if path in state.modules}
    return Trace(values, program.steps, outputs, tracer.passes, classes, unused)


def _other_generators() -> str:
    return repr((random.getstate(), np.random.get_state()))


def _free_prime(sizes: set[int]) -> int:
    primes = (number for number in count(211) if all(number % k for k in range(2, number)))
    return next(prime for prime in primes if all(size % prime for size in sizes if size))


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except SpecError:
        raise
    except Exception as error:
        location = users_line(reversed(list(traceback.walk_tb(error.__traceback__))))
        help = "check the input's dtype and shape, which leaves out the batch"
        raise refusal(f"the module fails on this input: {describe_failure(error)}", location, help) from error


class _Tracer(TorchFunctionMode):
    """Tensors that follow from an input or a weight are on the meta device. All others are real constants."""

    def __init__(self, program: Program) -> None:
        super().__init__()
        self.passes: list[Pass] = []
        self._program = program
        self._functions = Functions(program)
        self._busy = False
        self._paths: dict[nn.Module, list[Names]] = {}
        for path, module in program.state.modules.items():
            self._paths.setdefault(module, []).append(path)
        for module in self._paths:
            module.forward = partial(self._forward, module, module.forward)

    @contextmanager
    def translating(self, operation: str) -> Iterator[None]:
        self._busy = True
        try:
            # Only such a Function turns the forward mode off.
            if not torch._C._is_fwd_grad_enabled():
                raise Unsupported("is part of an autograd Function, whose backward pass a spec cannot hold")
            yield
        except Unsupported as reason:
            where = f" in {'.'.join(self._program.scope)}" if self._program.scope else ""
            raise refusal(f"{operation}{where} {reason}", users_line(), _PLUGIN_HELP) from None
        finally:
            self._busy = False

    def declare_aliases(self) -> None:
        """A layer that stands under a second name has keys there too."""
        placed = self._program.state.placed
        for paths in self._paths.values():
            first = next((placed[path] for path in paths if path in placed), None)
            for path in paths if first else ():
                if first and not any(path[:depth] in placed for depth in range(len(path) + 1)):
                    self._program.place(
                        Step(first.entry, dict(first.arguments), dict(first.inputs), path=path)
                    )

    def _path(self, module: nn.Module) -> Names:
        """Of a module's names, the one that the running `forward` most likely used."""
        scope, placed = self._program.scope, self._program.state.placed
        return min(self._paths[module], key=lambda path: (path[: len(scope)] != scope, path in placed))

    def _forward(self, module: nn.Module, forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if self._busy:
            return forward(*args, **kwargs)
        program, path = self._program, self._path(module)
        entry = entry_of(module)
        # A spec has its weights in layers, but for bare parameters, which can spell out an affine map.
        if entry and not path and program.state.real:
            if Trait.AFFINE not in entry.traits:
                help = "wrap it in nn.Sequential, which puts 0. before its keys"
                raise refusal(f"a lone {type(module).__name__} has keys that no spec can have", help=help)
        elif entry:
            with self.translating(f"{type(module).__name__} {'.'.join(path[-1:])}".strip()):
                given = inspect.signature(forward).bind(*args, **kwargs).arguments
                run = partial(run_on_meta, forward, args, kwargs)
                return apply_module(program, entry, module, path, given, run)
        outer, start = program.scope, len(program.steps)
        program.scope = path
        result = forward(*args, **kwargs)
        program.scope = outer
        self.passes.append(Pass(path, program.steps[start:]))
        return result

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs = dict(kwargs or {})
        if self._busy:
            if func.__name__ in _IDLE_QUESTIONS and args[-1].is_meta:
                return _IDLE_QUESTIONS[func.__name__]
            return func(*args, **kwargs)
        name = func.__self__.__name__ if func.__name__ == "__get__" else func.__name__
        with self.translating(name):
            tensors = tensors_in((args, kwargs))
            if any(map(self._program.state.is_foreign, tensors)):
                raise Unsupported(
                    "reads a weight through a plain list or a closure, not as part of the module"
                )
            if name in _MAKES_CONSTANT:
                return func(*args, **kwargs | {"device": "cpu"})
            if name in ("to", "type_as") and not args[0].is_meta:
                return args[0].to(run_on_meta(func, args, kwargs).dtype)
            if name in ("to", "cpu", "cuda") and args[0].is_meta:
                dtype = func(*args, **kwargs).dtype if _names_dtype(args[1:], kwargs) else args[0].dtype
                func, name, args, kwargs = torch.Tensor.to, "to", (args[0], dtype), {}
            if not any(tensor.is_meta for tensor in tensors):
                return self._untraced(func, name, args, kwargs)
            if name in _READS_VALUES:
                raise Unsupported("reads a tensor's values, so what runs depends on the data")
            return self._functions.apply(func, name, args, kwargs, partial(run_on_meta, func, args, kwargs))

    def _untraced(self, func: Any, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        before = torch.get_rng_state()
        result = func(*args, **kwargs | ({"device": "cpu"} if "device" in kwargs else {}))
        return (
            result if torch.equal(before, torch.get_rng_state()) else self._functions.draw(name, args, result)
        )


def _names_dtype(args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    return any(isinstance(each, torch.dtype | torch.Tensor) for each in (*args, *kwargs.values()))
