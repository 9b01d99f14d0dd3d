"""The max pools' partial inverse."""

from __future__ import annotations

from typing import ClassVar

from nnspec.catalog.arguments import NonNegatives, Positive, Positives, RunTime
from nnspec.catalog.layers.base import LAYERS, TorchLayer, call, require_float, require_spatial
from nnspec.catalog.layers.pooling import Indices
from nnspec.catalog.layers.window import forward_size, show_sizes, windows_of
from nnspec.diagnostics import Fault
from nnspec.graph import Family, Result, Shape, Site, Tensor
from nnspec.graph.dims import same_shape

_WIRING = 'give it those of the matching max pool: from = ["prev", "pool.indices"]'


class MaxUnpool(TorchLayer):
    """An unpool of any rank.

    stride: The stride of its pool. By default, `kernel_size`.
    padding: The padding of its pool.
    output_size: The size or shape to make. Inferred wherever PyTorch's own would misplace values.
    """

    family = Family.POOLING
    shown = ("kernel_size", "stride", "padding")
    withheld = ("output_size",)
    spatial: ClassVar[int]

    kernel_size: Positives
    stride: Positives | None = None
    padding: NonNegatives = 0
    output_size: Positive | RunTime | list[Positive | RunTime] | None = None

    def apply(self, input: Tensor, indices: Tensor) -> Result:
        require_float(input)
        require_spatial(self, input, self.spatial)
        if indices.dtype != "int64":
            raise Fault("dtype-mismatch", f"needs int64 indices, but receives {indices.dtype}", _WIRING)
        if not same_shape(input.shape, indices.shape):
            raise Fault("shape-mismatch", f"receives values {input}, but indices {indices}", _WIRING)
        own, sizes = self._own_sizes(input), self._sizes(input, indices)
        key = "kernel_size" if self.output_size is None else "output_size"
        for window, expected, size in zip(windows_of(self, self.spatial), own, sizes, strict=True):
            if size < 1 or not expected - window.stride < size < expected + window.stride:
                message = f"cannot make {show_sizes(sizes)} from {input}: its windows cover {show_sizes(own)}"
                raise Fault("shape-mismatch", message, "give it the kernel_size and stride of its pool", key)
        if isinstance(indices, Indices) and not (
            same_shape(sizes[1:], indices.source[1:])
            and (sizes[0] in (indices.source[0], indices.reach) or sizes[0] >= indices.source[0])
        ):
            message = f"makes {show_sizes(sizes)}, but its indices point into {show_sizes(indices.source)}"
            raise Fault("shape-mismatch", message, "leave output_size out to have it inferred", key)
        return Result(input.resized((*input.shape[:2], *sizes)), saved=2 * indices.elements, reads=1)

    def _own_sizes(self, input: Tensor) -> Shape:
        windows = windows_of(self, self.spatial)
        return tuple(window.extent(size) for window, size in zip(windows, input.shape[2:], strict=True))

    def _sizes(self, input: Tensor, indices: Tensor) -> Shape:
        """Those of the pool's input, where PyTorch's own would misplace values, as after an odd size."""
        if self.output_size is not None:
            return forward_size(self, self.spatial)
        own = self._own_sizes(input)
        if not isinstance(indices, Indices) or own == (indices.reach, *indices.source[1:]):
            return own
        return indices.source

    def code(self, site: Site) -> str | list[str]:
        input, indices = site.tensors["input"], site.tensors["indices"]
        sizes = self._sizes(input, indices)
        other = {} if sizes == self._own_sizes(input) else {"output_size": sizes}
        return call(site, site.module, site.inputs["input"], site.inputs["indices"], **other)


@LAYERS.add
class MaxUnpool1d(MaxUnpool):
    """Puts pooled values back where a max pool found them in a sequence, with zeros between."""

    spatial = 1


@LAYERS.add
class MaxUnpool2d(MaxUnpool):
    """Puts pooled values back where a max pool found them in an image, with zeros between."""

    spatial = 2


@LAYERS.add
class MaxUnpool3d(MaxUnpool):
    """Puts pooled values back where a max pool found them in a volume, with zeros between."""

    spatial = 3
