"""Operations that sum up an axis."""

from __future__ import annotations

from typing import ClassVar

from nnspec.catalog.arguments import NonNegativeFloat
from nnspec.catalog.layers.base import LAYERS, call, require_float, traits_with
from nnspec.catalog.layers.masks import require_mask
from nnspec.catalog.layers.operands import listed, sample_axes, without_axes
from nnspec.diagnostics import Fault
from nnspec.graph import Family, Layer, Result, Site, Tensor, Trait
from nnspec.graph.dims import same_shape


class Reduction(Layer):
    """Leaves out the steps that `key_padding_mask` marks. A sample that is all padding gives zero.

    dim: The axis or axes to reduce.
    """

    family = Family.POOLING
    shown = ("dim",)

    dim: int | list[int]
    keepdim: bool = False

    def apply(self, input: Tensor, key_padding_mask: Tensor | None = None) -> Result:
        axes = sample_axes(self.dim, input.rank)
        if key_padding_mask:
            require_mask(key_padding_mask)
            _mask_axes(input, key_padding_mask, axes)
        return self.result(without_axes(input, axes, self.keepdim))

    def result(self, reduced: Tensor) -> Result:
        raise NotImplementedError

    def padding(self, site: Site) -> str | None:
        """Source for the mask with the rank of the input."""
        if "key_padding_mask" not in site.inputs:
            return None
        input, mask = site.tensors["input"], site.tensors["key_padding_mask"]
        axes = _mask_axes(input, mask, sample_axes(self.dim, input.rank))
        index = ", ".join(":" if axis in axes else "None" for axis in range(input.rank))
        return site.inputs["key_padding_mask"] + (f"[{index}]" if mask.rank < input.rank else "")

    def reduce(self, site: Site, callee: str, *inputs: str) -> str:
        return call(site, callee, *inputs, dim=self.dim, **({"keepdim": True} if self.keepdim else {}))


@LAYERS.add
class Mean(Reduction):
    """The mean along axes, without the steps that `key_padding_mask` marks."""

    def result(self, reduced: Tensor) -> Result:
        require_float(reduced)
        return Result(reduced)

    def code(self, site: Site) -> str:
        x, padding = site.inputs["input"], self.padding(site)
        if padding is None:
            return self.reduce(site, f"{x}.mean")
        return self.replace(dim=listed(self.dim)).reduce(site, "masked_mean", x, padding)


@LAYERS.add
class Sum(Reduction):
    """The sum along axes, without the steps that `key_padding_mask` marks."""

    def result(self, reduced: Tensor) -> Result:
        return Result(reduced if reduced.is_float else reduced._replace(dtype="int64"))

    def code(self, site: Site) -> str:
        x, padding = site.inputs["input"], self.padding(site)
        return self.reduce(site, f"{x}.masked_fill({padding}, 0).sum" if padding else f"{x}.sum")


class Extreme(Reduction):
    """Along one axis it has `.indices` too."""

    # Along several axes there are no indices, so the backward pass compares the input with the result.
    traits = traits_with(
        frozenset(),
        dict.fromkeys((Trait.KEEPS_INPUT, Trait.KEEPS_OUTPUT), lambda layer: isinstance(layer.dim, list)),
    )
    function: ClassVar[str]

    def apply(self, input: Tensor, key_padding_mask: Tensor | None = None) -> Result:
        if key_padding_mask:
            require_float(input)
        return super().apply(input, key_padding_mask)

    def result(self, reduced: Tensor) -> Result:
        if isinstance(self.dim, list):
            return Result(reduced)
        return Result(reduced, ports={"indices": reduced._replace(dtype="int64")}, saved=2 * reduced.elements)

    def code(self, site: Site) -> str | list[str]:
        x, padding = site.inputs["input"], self.padding(site)
        if padding:
            x = f"lose_padding({x}, {padding}, {site.literal(self.dim)}, {self.function == 'max'})"
        if isinstance(self.dim, list):
            return self.reduce(site, f"{x}.a{self.function}")
        both = self.reduce(site, f"{x}.{self.function}")
        if "indices" in site.wanted:
            return [f"{site.result()}, {site.result('indices')} = {both}"]
        return f"{both}.values"


@LAYERS.add
class Max(Extreme):
    """The largest value along axes, without the steps that `key_padding_mask` marks."""

    function = "max"


@LAYERS.add
class Min(Extreme):
    """The smallest value along axes, without the steps that `key_padding_mask` marks."""

    function = "min"


@LAYERS.add
class Normalize(Layer):
    """Divides each vector along an axis by its p-norm, as `F.normalize` does.

    p: The p of the p-norm.
    """

    family = Family.NORM
    traits = frozenset({Trait.KEEPS_INPUT})
    shown = ("p", "dim")

    p: float = 2.0
    dim: int | list[int] = 1
    eps: NonNegativeFloat = 1e-12

    def apply(self, input: Tensor) -> Result:
        require_float(input)
        axes = sample_axes(self.dim, input.rank)
        reads = None if "dim" in self.given else 1
        return Result(input, saved=2 * without_axes(input, axes).elements, reads=reads)

    def code(self, site: Site) -> str:
        return call(site, "F.normalize", site.inputs["input"], **self.given)


def _mask_axes(input: Tensor, mask: Tensor, reduced: list[int]) -> list[int]:
    """The axes of the input that the mask lies along: reduced ones where they fit, else the first ones."""
    count, ordered = mask.rank - 1, sorted(reduced)
    runs = [ordered[start : start + count] for start in range(len(ordered) - count + 1)]
    for axes in (*runs, list(range(1, min(mask.rank, input.rank)))):
        if set(axes) & set(reduced) and same_shape(mask.shape, [input.shape[axis] for axis in (0, *axes)]):
            return [0, *axes]
    message = f"reduces axes {ordered} of {input}, but its key_padding_mask {mask} lies along none of them"
    raise Fault(
        "shape-mismatch", message, "the mask is [N, T], where T is the size of the reduced axis", "dim"
    )
