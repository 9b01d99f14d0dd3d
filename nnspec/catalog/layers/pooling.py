"""Pools with a sliding window."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from nnspec.catalog.arguments import NonNegatives, Positives
from nnspec.catalog.layers.base import (
    LAYERS,
    FunctionalTwin,
    TorchLayer,
    compact,
    require_float,
    require_spatial,
)
from nnspec.catalog.layers.window import (
    Window,
    centring_padding,
    show_sizes,
    slide,
    too_small,
    windows_of,
)
from nnspec.diagnostics import Fault
from nnspec.graph import Construct, Dim, Family, Result, Shape, Site, Tensor, Trait


class Indices(Tensor):
    """Where a max pool found its values. They count through the flattened spatial axes of its input."""

    source: Shape
    """The spatial sizes of that input."""
    reach: Dim
    """How much of the first of them its windows may cover."""


class Pool(TorchLayer):
    family = Family.POOLING
    traits = frozenset({Trait.KEEPS_INPUT})
    spatial: ClassVar[int]

    def apply(self, input: Tensor) -> Result:
        self.require_dtype(input)
        require_spatial(self, input, self.spatial)
        return self.result(input, input.resized((*input.shape[:2], *self.sizes(input))))

    def require_dtype(self, input: Tensor) -> None:
        require_float(input)

    def sizes(self, input: Tensor) -> Shape:
        raise NotImplementedError

    def result(self, input: Tensor, output: Tensor) -> Result:
        return Result(output, reads=1)


class IndexingPool(FunctionalTwin, Pool):
    """A max pool. Where its module was not made to give the indices, its function gives them."""

    return_indices: bool = False

    def result(self, input: Tensor, output: Tensor) -> Result:
        indices = Indices(output.shape, "int64", output.features)
        indices.source, indices.reach = input.shape[2:], self.reach(input, output)
        return Result(output, ports={"indices": indices}, saved=2 * output.elements, reads=1)

    def reach(self, input: Tensor, output: Tensor) -> Dim:
        return input.shape[2]

    def code(self, site: Site) -> str | list[str]:
        if self.return_indices:
            both = super().code(site)
        elif "indices" in site.wanted:
            both = self.function_call(site, return_indices=True)
        else:
            return super().code(site)
        return [f"{site.result()}, {site.result('indices')} = {both}"]


class WindowPool(Pool):
    """A pool that slides a window.

    stride: The step between windows. By default, `kernel_size`.
    """

    shown = ("kernel_size", "stride", "padding")

    kernel_size: Positives
    stride: Positives | None = None
    ceil_mode: bool = False

    def sizes(self, input: Tensor) -> Shape:
        windows = windows_of(self, self.spatial)
        if any(window.padding > window.kernel // 2 for window in windows):
            message = f"has padding = {self.given['padding']}, which is more than half its kernel_size"
            most = compact([window.kernel // 2 for window in windows])
            raise Fault("bad-value", message, f"use at most {most}", "padding")
        sizes = slide(input, windows, self.ceil_mode)
        self.require_fit(input, windows)
        return sizes

    def require_fit(self, input: Tensor, windows: Sequence[Window]) -> None:
        """PyTorch's average over a volume wants a whole window inside it, whatever the padding."""
        if self.spatial == 3 and any(
            size < w.kernel for size, w in zip(input.shape[2:], windows, strict=True)
        ):
            raise too_small(input, f"its window of {show_sizes([window.kernel for window in windows])}")

    def nudges(self) -> Sequence[Mapping[str, Any]]:
        options: list[dict[str, Any]] = [{"ceil_mode": not self.ceil_mode}]
        centred = centring_padding(windows_of(self, self.spatial))
        return options if getattr(self, "padding", centred) == centred else [*options, {"padding": centred}]


class MaxPool(IndexingPool, WindowPool):
    traits = frozenset({Trait.MAX_POOL, Trait.KEEPS_INPUT})

    padding: NonNegatives = 0
    dilation: Positives = 1

    def require_dtype(self, input: Tensor) -> None:
        if self.spatial == 1 or input.dtype == "bool":
            require_float(input)

    def reach(self, input: Tensor, output: Tensor) -> Dim:
        window = windows_of(self, self.spatial)[0]
        return window.extent(output.shape[2]) + window.padding

    def require_fit(self, input: Tensor, windows: Sequence[Window]) -> None:
        for size, window in zip(input.shape[2:], windows, strict=True):
            # A window that steps over the whole input gives minus infinity and an index outside it.
            if window.padding and window.dilation > 1 and size <= -window.padding % window.dilation:
                raise too_small(input, f"dilation = {window.dilation}: a window holds nothing but padding")


class AvgPool(WindowPool):
    padding: NonNegatives = 0
    count_include_pad: bool = True

    def require_dtype(self, input: Tensor) -> None:
        if input.dtype != "int64":
            require_float(input)


class DividingAvgPool(AvgPool):
    divisor_override: int | None = None

    def sizes(self, input: Tensor) -> Shape:
        if self.divisor_override == 0:
            raise Fault("bad-value", "has divisor_override = 0", "1 gives the sum", "divisor_override")
        return super().sizes(input)


class LPPool(WindowPool):
    traits = frozenset({Trait.KEEPS_INPUT, Trait.KEEPS_OUTPUT})
    shown = ("norm_type", "kernel_size", "stride")

    norm_type: float

    def sizes(self, input: Tensor) -> Shape:
        if self.norm_type == 0 or math.isnan(self.norm_type):
            raise Fault("bad-value", f"has norm_type = {self.norm_type:g}", "2 is the usual one", "norm_type")
        return super().sizes(input)

    def result(self, input: Tensor, output: Tensor) -> Result:
        return Result(output, saved=input.elements + 4 * output.elements, reads=1)

    def constructor(self) -> Construct | None:
        # LPPool1d multiplies a tensor by its kernel_size, so that must be a number.
        kernel = compact([window.kernel for window in windows_of(self, self.spatial)])
        return Construct(f"nn.{self.type}", self.passed | {"kernel_size": kernel})


@LAYERS.add
class MaxPool1d(MaxPool):
    """Keeps the largest value in each window of a sequence."""

    spatial = 1
    function = "F.max_pool1d"


@LAYERS.add
class MaxPool2d(MaxPool):
    """Keeps the largest value in each window of an image."""

    spatial = 2
    function = "F.max_pool2d"


@LAYERS.add
class MaxPool3d(MaxPool):
    """Keeps the largest value in each window of a volume."""

    spatial = 3
    function = "F.max_pool3d"


@LAYERS.add
class AvgPool1d(AvgPool):
    """Averages each window of a sequence."""

    spatial = 1


@LAYERS.add
class AvgPool2d(DividingAvgPool):
    """Averages each window of an image."""

    spatial = 2


@LAYERS.add
class AvgPool3d(DividingAvgPool):
    """Averages each window of a volume."""

    spatial = 3


@LAYERS.add
class LPPool1d(LPPool):
    """Takes the p-norm of each window of a sequence."""

    spatial = 1


@LAYERS.add
class LPPool2d(LPPool):
    """Takes the p-norm of each window of an image."""

    spatial = 2


@LAYERS.add
class LPPool3d(LPPool):
    """Takes the p-norm of each window of a volume."""

    spatial = 3
