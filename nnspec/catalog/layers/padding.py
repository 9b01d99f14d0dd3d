"""Layers that pad the last axes, or crop them with negative amounts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from nnspec.catalog.layers.base import (
    LAYERS,
    LAYOUTS,
    TorchLayer,
    per_axis,
    rank_help,
    require_least_rank,
    require_spatial,
)
from nnspec.catalog.layers.window import too_small
from nnspec.diagnostics import Fault
from nnspec.graph import Dim, Family, Result, Tensor, Trait


def require_paddable(tensor: Tensor, widths: Sequence[Dim], mode: str) -> None:
    """A mirror or a wrap copies from the input, so it cannot be wider. `widths` are for the last axes."""
    spare = {"reflect": 1, "circular": 0}.get(mode)
    for size, width in zip(tensor.shape[::-1], widths[::-1], strict=False):
        if spare is not None and width > 0 and size < width + spare:
            raise too_small(tensor, f"{mode} padding of {width}", "pad less, or with zeros")


def padded(tensor: Tensor, amounts: Sequence[Dim], mode: str) -> Tensor:
    """As `F.pad`: the amounts come in pairs, before and after, starting from the last axis."""
    pairs = list(zip(amounts[::2], amounts[1::2], strict=True))[::-1]
    kept = tensor.rank - len(pairs)
    if mode in ("reflect", "circular"):
        for side in zip(*pairs, strict=True):
            require_paddable(tensor, side, mode)
    sizes = []
    for size, (before, after) in zip(tensor.shape[kept:], pairs, strict=True):
        left = size + sum(amount for amount in (before, after) if isinstance(amount, int) and amount < 0)
        sizes.append(size + before + after)
        if sizes[-1] < 1 or (mode == "constant" and left < 0):
            raise too_small(tensor, f"padding of {before} and {after}", "negative padding crops: crop less")
        # PyTorch wraps only what the cropping left, and fills the rest with whatever was in memory.
        if mode == "circular" and (left < before or left < after):
            raise too_small(tensor, f"circular padding of {before} and {after}", "crop less, or pad less")
    return tensor.resized((*tensor.shape[:kept], *sizes))


class Padding(TorchLayer):
    """Pads the last axes.

    padding: One amount, or before and after for each axis, from the last. A negative one crops.
    """

    family = Family.RESIZE
    shown: ClassVar[tuple[str, ...]] = ("padding",)
    spatial: ClassVar[int]
    mode: ClassVar[str] = "constant"

    padding: int | list[int]

    def apply(self, input: Tensor) -> Result:
        if self.mode == "constant":
            require_least_rank(input, LAYOUTS[self.spatial], rank_help(self, input, self.spatial))
        else:
            require_spatial(self, input, self.spatial)
        if input.dtype == "bool" and self.mode in ("reflect", "replicate"):
            raise Fault("dtype-mismatch", "cannot pad bool values", "use a ConstantPad")
        return Result(padded(input, per_axis(self, "padding", 2 * self.spatial), self.mode))


class ConstantPadding(Padding):
    """Pads with one number.

    value: The value to pad with.
    """

    shown = ("padding", "value")

    value: float


class ReflectionPadding(Padding):
    traits = frozenset({Trait.REARRANGES, Trait.KEEPS_INPUT})
    mode = "reflect"


class ReplicationPadding(ReflectionPadding):
    mode = "replicate"


class CircularPadding(Padding):
    traits = frozenset({Trait.REARRANGES})
    mode = "circular"


@LAYERS.add
class ZeroPad1d(Padding):
    """Pads a sequence with zeros."""

    spatial = 1


@LAYERS.add
class ZeroPad2d(Padding):
    """Pads an image with zeros."""

    spatial = 2


@LAYERS.add
class ZeroPad3d(Padding):
    """Pads a volume with zeros."""

    spatial = 3


@LAYERS.add
class ConstantPad1d(ConstantPadding):
    """Pads a sequence with one value."""

    spatial = 1


@LAYERS.add
class ConstantPad2d(ConstantPadding):
    """Pads an image with one value."""

    spatial = 2


@LAYERS.add
class ConstantPad3d(ConstantPadding):
    """Pads a volume with one value."""

    spatial = 3


@LAYERS.add
class ReflectionPad1d(ReflectionPadding):
    """Pads a sequence with its mirror image."""

    spatial = 1


@LAYERS.add
class ReflectionPad2d(ReflectionPadding):
    """Pads an image with its mirror image."""

    spatial = 2


@LAYERS.add
class ReflectionPad3d(ReflectionPadding):
    """Pads a volume with its mirror image."""

    spatial = 3


@LAYERS.add
class ReplicationPad1d(ReplicationPadding):
    """Pads a sequence by repeating its edge values."""

    spatial = 1


@LAYERS.add
class ReplicationPad2d(ReplicationPadding):
    """Pads an image by repeating its edge values."""

    spatial = 2


@LAYERS.add
class ReplicationPad3d(ReplicationPadding):
    """Pads a volume by repeating its edge values."""

    spatial = 3


@LAYERS.add
class CircularPad1d(CircularPadding):
    """Pads a sequence by wrapping around to its other side."""

    spatial = 1


@LAYERS.add
class CircularPad2d(CircularPadding):
    """Pads an image by wrapping around to its other side."""

    spatial = 2


@LAYERS.add
class CircularPad3d(CircularPadding):
    """Pads a volume by wrapping around to its other side."""

    spatial = 3
