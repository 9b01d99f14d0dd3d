"""Runs a plugin without data, to learn its shapes and its cost."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Any, NamedTuple

import torch
from torch import nn

from nnspec.builder.plugin_signature import Applied, describe_failure
from nnspec.diagnostics import Fault
from nnspec.graph import BATCH, Dim, Shape, Sym, Tensor, Weight
from nnspec.graph.dims import BATCH_NAME, evaluate, maximum, minimum, same, usual

Make = Callable[[], nn.Module]
Call = Callable[[nn.Module, list[torch.Tensor]], Any]

_SAMPLES = 2
"""The batch size of a run: BatchNorm refuses one sample."""
_MOST_ELEMENTS_ON_CPU = 2**26
_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    **{"Add": operator.add, "Mul": operator.mul, "Min": minimum, "Max": maximum},
    **dict.fromkeys(("FloorDiv", "CleanDiv"), operator.floordiv),
    **dict.fromkeys(("Mod", "PythonMod"), operator.mod),
    **{"Equality": same, "LessThan": operator.le, "StrictLessThan": operator.lt},
    **{"GreaterThan": operator.ge, "StrictGreaterThan": operator.gt},
}


class Findings(NamedTuple):
    results: Mapping[str, Tensor]
    """By key, or by position. A lone tensor is under ""; one without a batch axis is left out."""
    keys: Mapping[str, str | int]
    """The index that picks each of several results."""
    weights: Mapping[str, Weight]
    buffers: Mapping[str, Shape]
    macs: int
    saved: int


class Runner:
    """Runs on the meta device, or on the CPU for code that looks at its tensors' values."""

    def __init__(self, make: Make, call: Call, inputs: Sequence[Tensor]) -> None:
        self.make, self.call, self.inputs = make, call, inputs
        self.device = "meta"
        sizes = (size for tensor in inputs for size in tensor.shape)
        self.varying = list(
            dict.fromkeys(s for s in sizes if isinstance(s, Sym) and BATCH_NAME not in s.axes)
        )

    def examine(self, follow_axes: bool = True) -> Findings:
        self.varying = self.varying if follow_axes else []
        try:
            return self._examine()
        except Fault:
            raise
        except Exception as error:
            needs_values = "meta" in str(error).lower() or isinstance(error, NotImplementedError)
            small = sum(usual(tensor.elements) for tensor in self.inputs) < _MOST_ELEMENTS_ON_CPU
            if self.device == "meta" and needs_values and small:
                self.device = "cpu"
                return self.examine()
            received = " and ".join(map(str, self.inputs))
            help = f"it was run on batches of {_SAMPLES} and {_SAMPLES + 1} samples"
            raise Fault("plugin-error", f"fails on {received}: {describe_failure(error)}", help) from error

    def _examine(self) -> Findings:
        # It imports Triton, whose time and memory a run without plugins need not spend.
        from torch.utils.flop_counter import FlopCounterMode

        with self._apart():
            self.module = self.make()
        kept: dict[int, torch.Tensor] = {}
        hooks = torch.autograd.graph.saved_tensors_hooks(lambda x: kept.setdefault(id(x), x), lambda x: x)
        with FlopCounterMode(display=False) as counter, hooks:
            first = self._run({})
        second = self._run({}, _SAMPLES + 1)
        shapes = self._follow_axes(first)
        results = {}
        for key, result in first.items():
            if _has_batch_first(result.shape, second[key].shape):
                shape = (BATCH * (shapes[key][0] // _SAMPLES), *shapes[key][1:])
                results[str(key)] = Tensor(shape, str(result.dtype).removeprefix("torch."))
        own = self.module.callee if isinstance(self.module, Applied) else self.module
        own = own if isinstance(own, nn.Module) else nn.Module()
        # The inputs and the results are counted by the entry's traits.
        known = {id(result) for result in first.values()}
        inner = (x for x in kept.values() if x.grad_fn and x._base is None and id(x) not in known)
        return Findings(
            results,
            {str(key): key for key in first},
            {name: _weight(own, name, parameter) for name, parameter in own.named_parameters()},
            {name: tuple(buffer.shape) for name, buffer in own.named_buffers()},
            counter.get_total_flops() // 2 // _SAMPLES,
            sum(x.nbytes for x in inner) // 4 // _SAMPLES,
        )

    @contextmanager
    def _apart(self) -> Iterator[None]:
        """Leaves the random numbers of a later build as they would have been."""
        with (
            torch.random.fork_rng(devices=[]),
            torch.device(self.device),
            warnings.catch_warnings(action="ignore"),
        ):
            yield

    def _run(self, sizes: Mapping[Dim, Any], samples: int = _SAMPLES) -> dict[str | int, torch.Tensor]:
        with self._apart():
            tensors = []
            for tensor in self.inputs:
                shape = [sizes.get(size, evaluate(size, {BATCH_NAME: samples})) for size in tensor.shape]
                make = torch.rand if tensor.is_float else torch.zeros
                tensors.append(make(shape, dtype=getattr(torch, tensor.dtype)))
            result = self.call(self.module, tensors)
        if isinstance(result, torch.Tensor):
            return {"": result}
        if isinstance(result, Mapping | tuple | list):
            items = result.items() if isinstance(result, Mapping) else enumerate(result)
            if tensors_found := {key: item for key, item in items if isinstance(item, torch.Tensor)}:
                return tensors_found
        help = "return a tensor, or a tuple or dict of tensors"
        raise Fault("plugin-error", f"returns {type(result).__name__}", help)

    def _follow_axes(self, first: Mapping[str | int, torch.Tensor]) -> Mapping[str | int, Shape]:
        """The results' shapes as formulas. Where none is found, the axes are held to their usual sizes."""
        for attempt in (self._passed_through, self._traced) if self.varying else ():
            try:
                return attempt(first)
            except Exception:  # The user's code may refuse other sizes, or symbolic ones, in any way.
                continue
        for size in self.varying:
            same(size, size.usual)
        return {key: tuple(result.shape) for key, result in first.items()}

    def _passed_through(self, first: Mapping[str | int, torch.Tensor]) -> Mapping[str | int, Shape]:
        """The common case, which needs no tracing: each size is fixed, or a multiple of an input's."""
        largest = max(size.usual for size in self.varying)
        others: dict[Dim, int] = {size: 2 * (largest + index) + 1 for index, size in enumerate(self.varying)}

        def follow(before: int, after: int) -> Dim:
            multiples = {
                before // usual(size) * other: size * (before // usual(size))
                for size, other in others.items()
                if before % usual(size) == 0
            }
            return before if before == after else multiples[after]

        return {
            key: tuple(map(follow, first[key].shape, result.shape))
            for key, result in self._run(others).items()
        }

    def _traced(self, first: Mapping[str | int, torch.Tensor]) -> Mapping[str | int, Shape]:
        """Reads PyTorch's own formulas, and what it assumed on the way to them."""
        from torch._dynamo.source import ConstantSource
        from torch._subclasses import FakeTensorMode
        from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv

        environment = ShapeEnv()
        sizes: dict[Dim, Any] = {}
        meanings = {}
        for index, size in enumerate(self.varying):
            symbol = environment.create_symbol(size.usual, ConstantSource(f"size{index}"), DimDynamic.DYNAMIC)
            sizes[size], meanings[symbol] = environment.create_symintnode(symbol, hint=size.usual), size

        def read(formula: Any) -> Any:
            if formula in meanings or formula.is_Integer:
                return meanings[formula] if formula in meanings else int(formula)
            operands = list(map(read, formula.args))
            if formula.is_Pow:
                return reduce(operator.mul, operands[:1] * operands[1])
            return reduce(_ARITHMETIC[type(formula).__name__], operands)

        with FakeTensorMode(shape_env=environment, allow_non_fake_inputs=True):
            results = self._run(sizes)
        shapes = {
            key: tuple(size if isinstance(size, int) else read(size.node.expr) for size in result.shape)
            for key, result in results.items()
        }
        for guard in environment.guards:
            if type(guard.expr).__name__ in _ARITHMETIC:
                read(guard.expr)
        return shapes


def _has_batch_first(shape: Sequence[int], with_one_more: Sequence[int]) -> bool:
    """Whether axis 0, and no other, grows in proportion to the number of samples."""
    if not shape or not with_one_more or shape[1:] != with_one_more[1:]:
        return False
    return 0 < shape[0] * (_SAMPLES + 1) == with_one_more[0] * _SAMPLES


def _weight(module: nn.Module, name: str, parameter: nn.Parameter) -> Weight:
    path = name.rpartition(".")[0]
    holder = module.get_submodule(path)
    kinds = (kind.__name__ for kind in type(holder).__mro__[:-2] if getattr(nn, kind.__name__, None) is kind)
    return Weight(
        tuple(parameter.shape),
        next(kinds, None),
        zero_row=getattr(holder, "padding_idx", None),
        sparse=getattr(holder, "sparse", False) is True,
        trainable=parameter.requires_grad,
    )
