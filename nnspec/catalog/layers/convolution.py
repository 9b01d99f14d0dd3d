"""Convolutions, plain and transposed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import product as combinations
from typing import Any, ClassVar, Literal

from nnspec.catalog.arguments import NonNegatives, Positive, Positives, RunTime
from nnspec.catalog.layers.base import (
    LAYERS,
    TorchLayer,
    call,
    channel_count,
    compact,
    per_axis,
    require_divisible,
    require_float,
    require_spatial,
    weight_and_bias,
)
from nnspec.catalog.layers.padding import require_paddable
from nnspec.catalog.layers.window import (
    Window,
    centring_padding,
    forward_size,
    show_sizes,
    slide,
    too_small,
    windows_of,
)
from nnspec.diagnostics import Fault, Fix
from nnspec.graph import Dim, Family, Result, Shape, Site, Tensor, Trait
from nnspec.graph.dims import product


class Convolution(TorchLayer):
    """A convolution of any rank.

    padding: The amount added on both sides of each axis. `same` keeps the size, and needs a stride of 1.
    """

    family = Family.CONVOLUTION
    traits = frozenset({Trait.MATMUL, Trait.KEEPS_INPUT})
    shown: ClassVar[tuple[str, ...]] = (
        "out_channels",
        "kernel_size",
        "stride",
        "padding",
        "dilation",
        "groups",
    )
    spatial: ClassVar[int]
    transposed: ClassVar[bool] = False

    in_channels: Positive | None = None
    out_channels: Positive
    kernel_size: Positives
    stride: Positives = 1
    padding: NonNegatives | Literal["same", "valid"] = 0
    dilation: Positives = 1
    groups: Positive = 1
    bias: bool = True
    padding_mode: Literal["zeros", "reflect", "replicate", "circular"] = "zeros"

    def apply(self, input: Tensor) -> Result:
        require_float(input)
        require_spatial(self, input, self.spatial)
        channels = input.shape[1]
        windows = windows_of(self, self.spatial)
        require_divisible(channels, self.groups, "groups", "receives {} channels")
        require_divisible(self.out_channels, self.groups, "groups", "has out_channels = {}")
        output = Tensor((input.shape[0], self.out_channels, *self.sizes(input, windows)), input.dtype, 1)
        # Each element on one side meets one whole filter, which spans a group's channels on the other.
        filtered, other = (input, output) if self.transposed else (output, input)
        one_filter = (other.shape[1] // self.groups, *(window.kernel for window in windows))
        bias = (self.out_channels,) if self.bias else None
        return Result(
            output,
            inferred={"in_channels": channels},
            weights=weight_and_bias((filtered.shape[1], *one_filter), bias),
            macs=filtered.elements * product(one_filter),
            saved=self._padded_copy(input, windows),
            reads=1,
        )

    def _padded_copy(self, input: Tensor, windows: Sequence[Window]) -> Dim:
        """Any padding but zeros is made apart, and the backward pass keeps that copy."""
        if self.padding_mode == "zeros":
            return 0
        more = (window.span - 1 if self.padding == "same" else 2 * window.padding for window in windows)
        copy = channel_count(input) * product(size + k for size, k in zip(input.shape[2:], more, strict=True))
        return copy - input.elements if self.padding_mode == "circular" else copy

    def sizes(self, input: Tensor, windows: Sequence[Window]) -> Shape:
        keeps_size = self.padding == "same"
        if keeps_size and any(window.stride > 1 for window in windows):
            raise self._strided_same(windows)
        widest = [window.span // 2 if keeps_size else window.padding for window in windows]
        require_paddable(input, widest, self.padding_mode)
        return input.shape[2:] if keeps_size else slide(input, windows)

    def _strided_same(self, windows: Sequence[Window]) -> Fault:
        padding = centring_padding(windows)
        message = f'has padding = "same", which PyTorch refuses with stride = {self.stride}'
        if all(window.span % 2 for window in windows):
            help = f"use padding = {padding}, which divides the size by the stride, rounding up"
            return Fault("bad-value", message, help, "padding", Fix("set", padding))
        return Fault("bad-value", message, f"use padding = {padding}, or an odd kernel_size", "padding")

    def nudges(self) -> Sequence[Mapping[str, Any]]:
        windows = windows_of(self, self.spatial)
        options: list[Any] = [centring_padding(windows), 0]
        if all(window.stride == 1 for window in windows):
            options.append("same")
        return [{"padding": padding} for padding in options if padding != self.padding]


class TransposedConvolution(Convolution):
    """The transpose of a convolution of any rank.

    padding: The amount cut from both sides of the result: that of the convolution which it mirrors.
    stride: The factor by which it enlarges.
    output_size: In place of `output_padding`: the size or shape to make, such as `${skip.shape}`.
    """

    shown = (*Convolution.shown, "output_padding")
    transposed = True
    withheld = ("output_size",)

    padding: NonNegatives = 0
    padding_mode: Literal["zeros"] = "zeros"
    output_padding: NonNegatives = 0
    output_size: Positive | RunTime | list[Positive | RunTime] | None = None

    def sizes(self, input: Tensor, windows: Sequence[Window]) -> Shape:
        least = [window.extent(size) for window, size in zip(windows, input.shape[2:], strict=True)]
        extra = per_axis(self, "output_padding", self.spatial)
        if self.output_size is not None:
            sizes = forward_size(self, self.spatial)
            most = [size + window.stride - 1 for size, window in zip(least, windows, strict=True)]
            if not all(low <= size <= high for low, size, high in zip(least, sizes, most, strict=True)):
                message = f"cannot make {show_sizes(sizes)} from {input}"
                help = f"its result lies from {show_sizes(least)} to {show_sizes(most)}"
                raise Fault("shape-mismatch", message, help, "output_size")
            return sizes
        if any(more >= max(w.stride, w.dilation) for more, w in zip(extra, windows, strict=True)):
            most_padding = compact([max(window.stride, window.dilation) - 1 for window in windows])
            message = (
                f"has output_padding = {self.output_padding}, which must be below its stride or dilation"
            )
            raise Fault("bad-value", message, f"use at most {most_padding}", "output_padding")
        sizes = tuple(size + more for size, more in zip(least, extra, strict=True))
        if any(size < 1 for size in sizes):
            raise too_small(
                input, f"padding = {self.padding}", "here padding is cut from the result: use less"
            )
        return sizes

    def code(self, site: Site) -> str | list[str]:
        if self.output_size is None:
            return super().code(site)
        return call(site, site.module, site.inputs["input"], output_size=forward_size(self, self.spatial))

    def nudges(self) -> Sequence[Mapping[str, Any]]:
        windows = windows_of(self, self.spatial)
        choices = sorted(combinations(*(range(min(w.stride, 4)) for w in windows)), key=lambda c: len(set(c)))
        extras = [{"output_padding": compact(choice)} for choice in choices[:8]]
        centred = {"padding": centring_padding(windows)}
        options = [*extras, centred, *(centred | extra for extra in extras[1:2])]
        return [option for option in options if any(getattr(self, k) != v for k, v in option.items())]


@LAYERS.add
class Conv1d(Convolution):
    """Slides learned filters along a sequence of shape [N, C, L]."""

    spatial = 1


@LAYERS.add
class Conv2d(Convolution):
    """Slides learned filters over an image of shape [N, C, H, W]."""

    traits = Convolution.traits | {Trait.CONVOLVES}
    spatial = 2


@LAYERS.add
class Conv3d(Convolution):
    """Slides learned filters through a volume of shape [N, C, D, H, W]."""

    spatial = 3


@LAYERS.add
class ConvTranspose1d(TransposedConvolution):
    """Lengthens a sequence with learned filters: the transpose of Conv1d."""

    spatial = 1


@LAYERS.add
class ConvTranspose2d(TransposedConvolution):
    """Enlarges an image with learned filters: the transpose of Conv2d."""

    spatial = 2


@LAYERS.add
class ConvTranspose3d(TransposedConvolution):
    """Enlarges a volume with learned filters: the transpose of Conv3d."""

    spatial = 3


for _entry in (Conv1d, Conv2d, Conv3d, ConvTranspose1d, ConvTranspose2d, ConvTranspose3d):
    LAYERS.alias(f"Lazy{_entry.__name__}", _entry)
