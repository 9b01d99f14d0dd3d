"""Convolutions with few channels. oneDNN lays channels along its vectors, so these make up more of them."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd import Function
from torch.nn import functional as F

from nnspec.lowering.kernels.layout import transposed
from nnspec.lowering.kernels.maxima import halve


def convolve_and_halve(
    layer: nn.Conv2d, x: Tensor, dtype: str = "float32", rectified: bool = False
) -> Tensor:
    """A convolution and its 2 x 2 max-pool. A window's four pixels come as four times the channels."""
    kind, (rows, columns), channels = getattr(torch, dtype), layer.kernel_size, layer.out_channels
    shifted = F.linear(layer.weight.reshape(-1, rows * columns), _shifts(rows, columns))
    weight = shifted.view(channels, -1, 4, rows + 1, columns + 1).transpose(1, 2).flatten(0, 1)
    weight = weight.to(kind, memory_format=torch.channels_last)
    x = F.conv2d(x.to(kind, memory_format=torch.channels_last), weight, None, 2, layer.padding)
    batch, _, height, width = x.shape
    corners = transposed(x.permute(0, 2, 3, 1).reshape(batch, -1, 4))
    pooled = halve(corners.view(batch, 2, 2, -1).permute(0, 3, 1, 2)).flatten(1)
    if layer.bias is not None:
        pooled = pooled + layer.bias.to(kind).expand(height * width, -1).flatten()
    return (pooled.relu() if rectified else pooled).view(batch, height, width, -1).permute(0, 3, 1, 2)


@lru_cache(16)
def _shifts(rows: int, columns: int) -> Tensor:
    """Puts a filter into each corner of one that is larger by a row and a column."""
    corners = [
        np.kron(np.eye(rows + 1, rows, -i), np.eye(columns + 1, columns, -j)) for i, j in np.ndindex(2, 2)
    ]
    with torch.inference_mode(False):
        return torch.from_numpy(np.concatenate(corners, dtype="float32"))


def convolve_few_inputs(x: Tensor, weight: Tensor, bias: Tensor | None, padding: Any) -> Tensor:
    """As F.conv2d. The input's gradient is found for each of the filter's rows, side by side."""
    return cast(Tensor, _FewInputs.apply(x, weight, bias, padding))


class _FewInputs(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, padding: Any) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.padding = padding
        return F.conv2d(x, weight, bias, 1, padding)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        wants_x, *wanted, _ = ctx.needs_input_grad
        _, *of_weights = _gradients(gradient, x, weight, ctx.padding, (False, *wanted))
        return _of_input(gradient, weight, ctx.padding, x.shape) if wants_x else None, *of_weights, None


def _gradients(gradient: Tensor, x: Tensor, weight: Tensor, padding: Any, wanted: Any) -> Any:
    return torch.ops.aten.convolution_backward(
        gradient, x, weight, [len(weight)], (1, 1), padding, (1, 1), False, (0, 0), 1, wanted
    )


def _of_input(gradient: Tensor, weight: Tensor, padding: tuple[int, int], shape: torch.Size) -> Tensor:
    (batch, channels, height, width), rows, (top, left) = shape, weight.shape[2], padding
    side_by_side = weight.flatten(1, 2)[:, :, None].contiguous(memory_format=torch.channels_last)
    like = gradient.new_empty(batch, gradient.shape[2], width, channels * rows).permute(0, 3, 1, 2)
    shares = _gradients(gradient, like, side_by_side, (0, left), (True, False, False))[0].permute(0, 2, 3, 1)
    total = gradient.new_zeros(batch, (height + 2 * top) * width * channels)
    for row, share in enumerate(transposed(shares.reshape(batch, -1, rows)).unbind(1)):
        total.narrow(1, row * width * channels, share.shape[1]).add_(share)
    return total.view(batch, -1, width, channels)[:, top : top + height].permute(0, 3, 1, 2)
