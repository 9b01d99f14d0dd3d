"""ReLU and the 2 x 2 max-pool. Both only choose among values, which can be done on their bits."""

from __future__ import annotations

from typing import Any, cast

import torch
from torch import Tensor
from torch.autograd import Function

from nnspec.lowering.kernels.layout import bits, laid_like

_MINUS_INFINITY = -128
"""In bf16, read as an integer. Every negative number lies below it, and every NaN above."""


def rectify(x: Tensor) -> Tensor:
    """ReLU in place."""
    return cast(Tensor, _Rectify.apply(x)) if x.dtype == torch.bfloat16 else x.relu_()


class _Rectify(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        torch.threshold_(bits(x), _MINUS_INFINITY, 0)
        ctx.mark_dirty(x)
        ctx.save_for_backward(x)
        return x

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        (result,) = ctx.saved_tensors
        kept: Tensor = torch.ops.aten.threshold_backward(bits(laid_like(gradient, result)), bits(result), 0)
        return kept.view(gradient.dtype)


def halve(x: Tensor, rectified: bool = False) -> Tensor:
    """A 2 x 2 max-pool as two elementwise maxima, which are vectorized where PyTorch's pool is not."""
    height, width = x.shape[2:]
    if height % 2 or width % 2:
        x = x[:, :, : height - height % 2, : width - width % 2]
    # As integers, bf16 numbers keep their order but for the negative ones, which a ReLU drops anyway.
    on_bits = rectified and x.dtype == torch.bfloat16
    if x.requires_grad:
        x = _Halve.apply(x, on_bits)
    else:
        x = torch.maximum(*_pairs(torch.maximum(*_pairs(x, 3)), 2))
    return rectify(x) if rectified else x


def _pairs(x: Tensor, axis: int) -> tuple[Tensor, ...]:
    return torch.unflatten(x, axis, (-1, 2)).unbind(axis + 1)


class _Halve(Function):
    """Columns go before rows, so that among equal values the first in reading order wins, as in PyTorch."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, on_bits: bool) -> Tensor:
        masks = []
        for axis in (3, 2):
            first, second = _pairs(x, axis)
            x = torch.empty_like(first)
            if on_bits:
                torch.maximum(bits(first), bits(second), out=bits(x))
            else:
                torch.maximum(first, second, out=x)
            masks.append(torch.eq(bits(first), bits(x), out=torch.empty_like(bits(x))))
        ctx.save_for_backward(*masks)
        return x

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        share = bits(gradient.contiguous(memory_format=torch.channels_last))
        for axis, mask in zip((2, 3), reversed(ctx.saved_tensors), strict=True):
            shape = [size * 2 if index == axis else size for index, size in enumerate(share.shape)]
            spread = torch.empty(
                shape, dtype=share.dtype, device=share.device, memory_format=torch.channels_last
            )
            first, second = _pairs(spread, axis)
            torch.mul(share, mask, out=first)
            torch.bitwise_xor(share, first, out=second)
            share = spread
        return share.view(gradient.dtype), None
