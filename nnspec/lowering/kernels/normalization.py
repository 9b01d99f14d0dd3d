"""BatchNorm of few channels, with several pixels side by side so that they fill the processor's vectors."""

from __future__ import annotations

import math
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.autograd import Function

_MOST_PIXELS = 16


def normalize(layer: nn.BatchNorm2d, x: Tensor) -> Tensor:
    # Several processes share their statistics through the module's own forward.
    if not layer.training or layer.momentum is None or "forward" in vars(layer):
        return cast(Tensor, layer(x))
    x = x.contiguous(memory_format=torch.channels_last)
    count = x.numel() // x.shape[1]
    with torch.no_grad():
        moments = torch.batch_norm_update_stats(_rows(x), None, None, 0.0)
        means, variances = (moment.float().view(-1, x.shape[1]) for moment in moments)
        between, mean = torch.var_mean(means, 0, correction=0)
        variance = variances.mean(0) + between
        if layer.running_mean is not None:
            tracked: Any = layer
            tracked.num_batches_tracked += 1
            tracked.running_mean.lerp_(mean, layer.momentum)
            tracked.running_var.lerp_(variance * (count / (count - 1)), layer.momentum)
    return cast(Tensor, _Normalize.apply(x, layer.weight, layer.bias, mean, (variance + layer.eps).rsqrt()))


def _rows(x: Tensor) -> Tensor:
    return x.permute(0, 2, 3, 1).view(-1, x.shape[1] * math.gcd(x.numel() // x.shape[1], _MOST_PIXELS))


class _Normalize(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, inverse: Tensor) -> Tensor:
        scale = weight * inverse
        ctx.save_for_backward(x, scale, mean, inverse)
        return _stretched(x, mean, scale, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, scale, mean, inverse = ctx.saved_tensors
        gradient = gradient.contiguous(memory_format=torch.channels_last)
        rows, channels = _rows(x), x.shape[1]
        pixels, count = rows.shape[1] // channels, x.numel() // channels
        means, inverses = mean.repeat(pixels), inverse.repeat(pixels)
        _, *sums = torch.ops.aten.native_batch_norm_backward(
            _rows(gradient), rows, inverses, None, None, means, inverses, True, 0.0, (False, True, True)
        )
        of_weight, of_bias = (total.view(pixels, channels).sum(0) for total in sums)
        share = scale / -count
        of_x = _stretched(x, mean, share * of_weight * inverse, share * of_bias)
        _rows(of_x).addcmul_(_rows(gradient), scale.repeat(pixels).to(x.dtype))
        return of_x, of_weight, of_bias, None, None


def _stretched(x: Tensor, centre: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    """(x - centre) * scale + shift for each channel, rounded once."""
    rows = _rows(x)
    centre, scale, shift = torch.stack([centre, scale, shift]).repeat(1, rows.shape[1] // x.shape[1])
    result, *_ = torch.native_batch_norm(rows, scale, shift, centre, torch.ones_like(scale), False, 0.0, 0.0)
    return result.as_strided(x.shape, x.stride()).detach()
