"""Operations that join several branches."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from nnspec.catalog.layers.base import LAYERS, call, traits_with
from nnspec.catalog.layers.operands import (
    aligned_code,
    batch_of,
    broadcast,
    common_features,
    mismatch,
    operands,
    promote,
    promote_by_number,
    sample_axis,
    with_new_axis,
    with_size,
)
from nnspec.diagnostics import Fault
from nnspec.graph import Family, Layer, Result, Site, Tensor, Trait
from nnspec.graph.dims import same


class Arithmetic(Layer):
    family = Family.MATH
    shown = ("other",)
    verb: ClassVar[str]

    other: int | float | None = None

    def apply(self, *inputs: Tensor) -> Result:
        if len(inputs) + (self.other is not None) < 2:
            help = 'name both, as in from = ["prev", "input"], or give a number as other'
            raise Fault("missing-key", f"has only one input to {self.verb}", help)
        output = broadcast(inputs, self.verb)
        if self.other is not None:
            output = output._replace(dtype=promote_by_number(output.dtype, self.other))
        return Result(output)

    def terms(self, site: Site) -> list[str]:
        tensors = list(site.tensors.values())
        rank, batch = max(tensor.rank for tensor in tensors), batch_of(tensors)
        terms = [aligned_code(operand, rank, batch, site) for operand in operands(site)]
        return terms if self.other is None else [*terms, site.literal(self.other)]


@LAYERS.add
class Add(Arithmetic):
    """The sum of its inputs and of the number `other`. `alpha` scales all but the first.

    alpha: The factor for every operand but the first.
    """

    traits = traits_with(frozenset({Trait.ELEMENTWISE}), {Trait.SUM: lambda layer: layer.alpha == 1})
    verb = "add"

    alpha: int | float = 1

    def apply(self, *inputs: Tensor) -> Result:
        result = super().apply(*inputs)
        assert result.output
        if self.alpha != 1 and promote_by_number(result.output.dtype, self.alpha) != result.output.dtype:
            message = f"has alpha = {self.alpha}, but adds {result.output.dtype}"
            raise Fault("dtype-mismatch", message, "alpha has to be of its inputs' kind", "alpha")
        return result

    def code(self, site: Site) -> str:
        first, *others = self.terms(site)
        scale = "" if self.alpha == 1 else f"{site.literal(self.alpha)} * "
        return " + ".join([first, *(scale + term for term in others)])


@LAYERS.add
class Mul(Arithmetic):
    """The elementwise product of its inputs and of the number `other`."""

    traits = frozenset({Trait.ELEMENTWISE, Trait.PRODUCT, Trait.KEEPS_INPUT})
    verb = "multiply"

    def code(self, site: Site) -> str:
        return " * ".join(self.terms(site))


class Join(Layer):
    family = Family.SHAPE
    traits = frozenset({Trait.REARRANGES})
    shown = ("dim",)
    function: ClassVar[str]

    dim: int

    def code(self, site: Site) -> str:
        return call(site, self.function, f"[{', '.join(site.inputs.values())}]", dim=self.dim)


@LAYERS.add
class Concat(Join):
    """Joins its inputs end to end along an axis, as `torch.cat` does."""

    function = "torch.cat"

    def apply(self, *inputs: Tensor) -> Result:
        axis = sample_axis(self.dim, inputs[0].rank)
        joined = _alike(inputs, "concatenate", but=axis)
        return Result(with_size(joined, axis, sum(tensor.shape[axis] for tensor in inputs)))


@LAYERS.add
class Stack(Join):
    """Joins inputs of one shape along a new axis."""

    function = "torch.stack"

    def apply(self, *inputs: Tensor) -> Result:
        axis = sample_axis(self.dim, inputs[0].rank + 1)
        return Result(with_size(with_new_axis(_alike(inputs, "stack"), axis), axis, len(inputs)))


def _alike(tensors: Sequence[Tensor], verb: str, but: int | None = None) -> Tensor:
    """The first tensor in the type of them all, once they agree on every axis `but` one."""
    first = tensors[0]
    for tensor in tensors[1:]:
        if tensor.rank != first.rank:
            help = "give both the same rank, with Unsqueeze or Flatten"
            raise Fault("rank-mismatch", f"cannot {verb} {first} and {tensor}: their ranks differ", help)
        for axis, sizes in enumerate(zip(first.shape, tensor.shape, strict=True)):
            if axis != but and not same(*sizes):
                raise mismatch(verb, first, tensor, axis, sizes)
    return Tensor(first.shape, promote(*(tensor.dtype for tensor in tensors)), common_features(tensors))
