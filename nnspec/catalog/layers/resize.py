"""Layers that resample a feature map, or trade its channels for pixels."""

from __future__ import annotations

from typing import Any, ClassVar, Literal

from nnspec.catalog.arguments import Positive, PositiveFloat, RunTime
from nnspec.catalog.layers.base import (
    LAYERS,
    LAYOUTS,
    FunctionalTwin,
    TorchLayer,
    per_axis,
    require_divisible,
    require_float,
    require_least_rank,
    require_rank,
)
from nnspec.catalog.layers.window import too_small
from nnspec.diagnostics import Fault, Fix
from nnspec.graph import Dim, Family, Result, Shape, Site, Tensor, Trait, dims
from nnspec.graph.dims import same, show_size, usual

_LINEAR_MODES = {1: "linear", 2: "bilinear", 3: "trilinear"}
_AXES_OF_MODE = {mode: spatial for spatial, mode in _LINEAR_MODES.items()} | {"bicubic": 2}


def scaled(size: Dim, factor: float) -> Dim:
    if usual(size) * factor >= 2**63:
        raise Fault("limit", f"scales a size of {show_size(size)} by {factor:g}", "sizes stay under 2^63")
    return dims.scaled(size, factor)


class Resampling(FunctionalTwin):
    """Interpolates to a size or by a factor.

    size: The spatial size of the result. It may follow from a named axis.
    """

    family = Family.RESIZE
    shown: ClassVar[tuple[str, ...]] = ("size", "scale_factor")
    function = "F.interpolate"

    size: Positive | RunTime | list[Positive | RunTime] | None = None
    scale_factor: PositiveFloat | list[PositiveFloat] | None = None

    def apply(self, input: Tensor) -> Result:
        require_float(input)
        if (self.size is None) == (self.scale_factor is None):
            code = "missing-key" if self.size is None else "bad-value"
            raise Fault(code, "needs exactly one of size and scale_factor", "scale_factor = 2 doubles it")
        require_rank(input, *LAYOUTS[1:], help="restore the axes with Unflatten or Reshape")
        self.check(input)
        return Result(input.resized((*input.shape[:2], *self._sizes(input))), reads=1)

    def check(self, input: Tensor) -> None:
        """Raises a fault where its mode does not suit the input."""

    def _sizes(self, input: Tensor) -> Shape:
        if self.size is not None:
            return per_axis(self, "size", input.rank - 2)
        sizes = tuple(map(scaled, input.shape[2:], per_axis(self, "scale_factor", input.rank - 2)))
        if any(size < 1 for size in sizes):
            raise too_small(input, f"scale_factor = {self.scale_factor}", "use a larger factor")
        return sizes


@LAYERS.add
class Upsample(Resampling):
    """Resamples a sequence, image or volume to a size or by a factor.

    mode: How values between the input's are found.
    """

    shown = (*Resampling.shown, "mode")

    mode: Literal["nearest", "nearest-exact", "linear", "bilinear", "bicubic", "trilinear", "area"] = (
        "nearest"
    )
    align_corners: bool | None = None
    recompute_scale_factor: bool | None = None

    def check(self, input: Tensor) -> None:
        spatial = _AXES_OF_MODE.get(self.mode)
        if spatial is None and self.align_corners is not None:
            message = f'has align_corners, which means nothing with mode = "{self.mode}"'
            raise Fault(
                "bad-value", message, "remove it, or choose a mode that interpolates", "align_corners"
            )
        if self.recompute_scale_factor and self.size is not None:
            message = "has recompute_scale_factor, but no scale_factor"
            raise Fault("bad-value", message, "remove it", "recompute_scale_factor", Fix("remove"))
        if spatial not in (None, input.rank - 2):
            fitting = _LINEAR_MODES[input.rank - 2]
            fix = None if self.mode == "bicubic" else Fix("set", fitting)
            message = f'has mode = "{self.mode}", which does not suit {input}'
            raise Fault("rank-mismatch", message, f'use mode = "{fitting}"', "mode", fix)


@LAYERS.add
class UpsamplingNearest2d(Resampling):
    """Upsample that repeats the nearest value."""


@LAYERS.add
class UpsamplingBilinear2d(Resampling):
    """Upsample that interpolates an image bilinearly, with aligned corners."""

    def check(self, input: Tensor) -> None:
        require_rank(input, LAYOUTS[2], help=f'use Upsample with mode = "{_LINEAR_MODES[input.rank - 2]}"')

    def function_call(self, site: Site, **extra: Any) -> str:
        return super().function_call(site, mode="bilinear", align_corners=True)


class Shuffle(TorchLayer):
    family: ClassVar[Family] = Family.RESIZE
    traits = frozenset({Trait.REARRANGES})


@LAYERS.add
class PixelShuffle(Shuffle):
    """Trades channels for resolution: [C * r * r, H, W] becomes [C, H * r, W * r]."""

    shown = ("upscale_factor",)

    upscale_factor: Positive

    def apply(self, input: Tensor) -> Result:
        require_least_rank(input, LAYOUTS[2])
        *leading, channels, height, width = input.shape
        factor = self.upscale_factor
        if not same(channels % factor**2, 0):
            message = f"receives {show_size(channels)} channels, which {factor} * {factor} does not divide"
            help = f"give it a multiple of {factor**2} channels, such as {usual(channels) * factor**2}"
            raise Fault("not-divisible", message, help, "upscale_factor")
        shape = (*leading, channels // factor**2, height * factor, width * factor)
        return Result(input.resized(shape), reads=input.rank - 3)


@LAYERS.add
class PixelUnshuffle(Shuffle):
    """Trades resolution for channels: [C, H * r, W * r] becomes [C * r * r, H, W]."""

    shown = ("downscale_factor",)

    downscale_factor: Positive

    def apply(self, input: Tensor) -> Result:
        require_least_rank(input, LAYOUTS[2])
        *leading, channels, height, width = input.shape
        factor = self.downscale_factor
        require_divisible(height, factor, "downscale_factor", "receives a height of {}")
        require_divisible(width, factor, "downscale_factor", "receives a width of {}")
        shape = (*leading, channels * factor**2, height // factor, width // factor)
        return Result(input.resized(shape), reads=input.rank - 3)


@LAYERS.add
class ChannelShuffle(Shuffle):
    """Interleaves groups of channels.

    groups: The number of groups to interleave.
    """

    family = Family.SHAPE
    shown = ("groups",)

    groups: Positive

    def apply(self, input: Tensor) -> Result:
        require_least_rank(input, LAYOUTS[1])
        require_divisible(input.shape[1], self.groups, "groups", "receives {} channels")
        return Result(input, reads=1)
