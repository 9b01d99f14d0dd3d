"""A wide convolution as one matrix product over the channels for each wave of `waves.py`.

The transforms are matrix products too, so that oneDNN and bf16 serve throughout.
"""

from __future__ import annotations

from functools import lru_cache
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd import Function

from nnspec.lowering.kernels.convolution import convolve, weights_of
from nnspec.lowering.kernels.waves import Factors, Geometry, Pair

_BYTES_OF_FILTERS = 2**24
"""The filters' waves are many times the weights, so larger ones are made in pieces, and again when needed."""


def convolve_waves(
    layer: nn.Conv2d, x: Tensor, least_batch: int, dtype: str = "float32", bias: str = "add"
) -> Tensor:
    """Fewer than `least_batch` images do not repay transforming the filters."""
    if len(x) < least_batch:
        return convolve(layer, x, dtype, bias)
    weight, offset = weights_of(layer, bias)
    left, right, top, bottom = layer._reversed_padding_repeated_twice
    (height, width), (rows, columns) = x.shape[2:], weight.shape[2:]
    result = height + top + bottom - rows + 1, width + left + right - columns + 1
    transforms = _transforms(Geometry((height, width), (rows, columns), result), getattr(torch, dtype))
    return cast(Tensor, _Convolve.apply(x, weight, offset, transforms))


class _Transform(NamedTuple):
    """Between an image and its waves, one axis at a time."""

    size: Pair
    down: Tensor
    across: Tensor

    def waves(self, x: Tensor) -> Tensor:
        """(batch, channels, height, width) to (waves, batch, channels)."""
        lines = self.down @ _pixels_first(x, self.down.dtype).view(self.size[0], -1)
        return (self.across @ lines.view(*self.across.shape[::2], -1)).view(-1, *x.shape[:2])

    def images(self, waves: Tensor) -> Tensor:
        """The transpose of `waves`."""
        lines = self.across.mT @ waves.view(*self.across.shape[:2], -1)
        pixels = self.down.mT @ lines.view(len(self.down), -1)
        return pixels.view(*self.size, *waves.shape[1:]).permute(2, 3, 0, 1)


def _transform(factors: Factors, dtype: torch.dtype) -> _Transform:
    down, across = (torch.tensor(factor, dtype=dtype) for factor in factors)
    size = down.shape[2], across.shape[2]
    return _Transform(size, down.flatten(0, 1), across.flatten(1).repeat(len(down), 1, 1))


@lru_cache(256)
def _transforms(geometry: Geometry, dtype: torch.dtype) -> tuple[_Transform, Tensor, _Transform]:
    source, filters, result = geometry.factors()
    at_once = np.einsum("fpi,gpj->fgij", *filters).reshape(geometry.waves, -1)
    return _transform(source, dtype), torch.tensor(at_once, dtype=dtype), _transform(result, dtype)


def _pixels_first(x: Tensor, dtype: torch.dtype) -> Tensor:
    pixels = x.permute(2, 3, 0, 1).to(dtype, memory_format=torch.contiguous_format, copy=True)
    return pixels.view(x.shape[2] * x.shape[3], -1)


def _channels_last(x: Tensor, dtype: torch.dtype) -> Tensor:
    return x.to(dtype, memory_format=torch.channels_last, copy=True)


class _Convolve(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, transforms: Any) -> Tensor:
        ctx.transforms = of_input, of_filters, of_result = transforms
        dtype = of_filters.dtype
        waves, taps = of_input.waves(x), _pixels_first(weight, dtype)
        products = waves.new_empty(len(waves), len(x), len(weight))
        piece = max(1, _BYTES_OF_FILTERS // taps[0].nbytes)
        ctx.pieces = [slice(start, start + piece) for start in range(0, len(waves), piece)]
        for part in ctx.pieces:
            filters = (of_filters[part] @ taps).view(-1, *weight.shape[:2])
            torch.bmm(waves[part], filters.mT, out=products[part])
        ctx.save_for_backward(waves, weight, filters if len(ctx.pieces) == 1 else None)
        ctx.input_dtype = x.dtype
        result = _channels_last(of_result.images(products), dtype)
        return result if bias is None else result.add_(bias.to(dtype).view(-1, 1, 1))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        waves, weight, kept = ctx.saved_tensors
        of_input, of_filters, of_result = ctx.transforms
        wants_x, wants_weight, wants_bias, *_ = ctx.needs_input_grad
        products, of_x, of_weight = of_result.waves(gradient), None, None
        channels, window = weight.shape[:2], weight.shape[2:]
        if wants_weight:
            total: Any = None
            for part in ctx.pieces:
                share = of_filters[part].mT @ (products[part].mT @ waves[part]).flatten(1)
                total = share if total is None else total.float().add_(share.float())
            of_weight = total.view(*window, *channels).permute(2, 3, 0, 1)
            of_weight = _channels_last(of_weight, weight.dtype)
        if wants_x:
            of_waves = torch.empty_like(waves)
            taps = _pixels_first(weight, waves.dtype) if kept is None else None
            for part in ctx.pieces:
                filters = (of_filters[part] @ taps).view(-1, *channels) if kept is None else kept
                torch.bmm(products[part], filters, out=of_waves[part])
            of_x = _channels_last(of_input.images(of_waves), ctx.input_dtype)
        return of_x, of_weight, gradient.sum((0, 2, 3)) if wants_bias else None, None
