"""Convolutions on channels-last tensors."""

from __future__ import annotations

from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.autograd import Function
from torch.nn import functional as F

from nnspec.lowering.kernels.narrow import convolve_few_inputs

_NARROW = 16


def convolve(
    layer: nn.Conv2d, x: Tensor, dtype: str = "float32", bias: str = "add", few_inputs: bool = False
) -> Tensor:
    kind = getattr(torch, dtype)
    weight, offset = weights_of(layer, bias)
    x = x.to(kind, memory_format=torch.channels_last)
    offset = None if offset is None else offset.to(kind)
    if few_inputs and x.requires_grad:
        return convolve_few_inputs(x, weight.to(kind), offset, layer.padding)
    # For a narrow layer in fp32, oneDNN takes up to twice as long if it finds the bias's gradient too.
    if (
        offset is not None
        and offset.requires_grad
        and x.is_cpu
        and kind is torch.float32
        and x.shape[1] <= _NARROW
    ):
        return cast(Tensor, _WithBias.apply(layer._conv_forward(x, weight, offset.detach()), offset))
    return cast(Tensor, layer._conv_forward(x, weight.to(kind), offset))


def weights_of(layer: nn.Conv2d, bias: str) -> tuple[Tensor, Tensor | None]:
    """`bias` is "add", "later" (see `add_bias`) or "idle": the next layer subtracts it again."""
    if bias == "idle" and layer.bias is not None:
        return _WithIdle.apply(layer.weight, layer.bias), layer.bias.detach()
    return layer.weight, None if bias == "later" else layer.bias


def convolve_as_product(layer: nn.Conv2d, x: Tensor, dtype: str = "float32") -> Tensor:
    """The windows side by side, times the weight as one matrix, which channels-last makes it already."""
    kind = getattr(torch, dtype)
    (rows, columns), (down, across) = layer.kernel_size, layer.stride
    top, left = cast(tuple[int, int], layer.padding)
    x = F.pad(x.to(kind).permute(0, 2, 3, 1), (0, 0, left, left, top, top))
    height, width = x.shape[1] - rows + 1, x.shape[2] - columns + 1
    lines = torch.cat([x[:, :, c : c + width : across] for c in range(columns)], dim=3)
    windows = torch.cat([lines[:, r : r + height : down] for r in range(rows)], dim=3)
    weight = layer.weight.to(kind).permute(0, 2, 3, 1).flatten(1)
    return F.linear(windows, weight, None if layer.bias is None else layer.bias.to(kind)).permute(0, 3, 1, 2)


def add_bias(layer: nn.Conv2d, x: Tensor) -> Tensor:
    """After a max-pool a bias and its gradient cost a fraction."""
    return x + cast(Tensor, layer.bias).view(-1, 1, 1)


class _WithBias(Function):
    """Passes on images that hold a bias already, and gives that its gradient."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, bias: Tensor) -> Tensor:
        ctx.mark_dirty(x)
        return x

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        # Whole images are added first, which fills the vectors however few the channels.
        return gradient, gradient.permute(0, 2, 3, 1).sum(0).sum((0, 1))


class _WithIdle(Function):
    """Passes a weight on, and gives another a zero gradient, so that weight decay still reaches that."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, idle: Tensor) -> Tensor:
        ctx.save_for_backward(idle)
        # A view would give a lone filter another stride, on which PyTorch's backward pass fails.
        return weight.detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        return gradient, torch.zeros_like(ctx.saved_tensors[0])
