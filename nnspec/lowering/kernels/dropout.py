"""Dropout with eight draws cut from each 64-bit random word."""

from __future__ import annotations

from typing import Any, cast

import numpy as np
import torch
from numpy.random import SFC64
from torch import Tensor, nn
from torch.autograd import Function
from torch.nn import functional as F

_WORD = 2**16
_COLUMNS = 2048


def _kept(count: int, dropped: int) -> Tensor:
    """At least `count` bytes, of which each is 0 with a chance of `dropped` in 65,536, and else 1.

    Each is decided by a 16-bit draw. The low byte matters once in 256 times, so whole columns share theirs.
    """
    # NumPy's generator is twice as fast. PyTorch's seeds it, so the run's seed still decides every mask.
    words = SFC64(int(torch.randint(2**62, ()))).random_raw((count // _COLUMNS + 2) * _COLUMNS // 8)
    draws = words.view("uint8").reshape(-1, _COLUMNS)
    highest = np.where(draws[0] < dropped % 256, dropped // 256, dropped // 256 - 1)
    return torch.from_numpy(draws[1:]).gt_(torch.from_numpy(highest.astype("uint8"))).view(-1)


# As an operator it can be recorded and replayed.
_library = torch.library.Library("nnspec", "FRAGMENT")
_library.define("kept(int count, int dropped) -> Tensor")
_library.impl("kept", _kept, "CompositeExplicitAutograd")


def drop_out(layer: nn.Dropout, x: Tensor) -> Tensor:
    """It reads the layer at each call, since a callback may change the rate."""
    return drop(x, layer.p, layer.training)


def drop(x: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """As F.dropout, with `p` rounded to a 65,536th."""
    dropped = round(p * _WORD)
    if not training or not 256 <= dropped < _WORD:
        return F.dropout(x, p, training)
    kept = torch.ops.nnspec.kept.default(x.numel(), dropped)
    # The mask lies in memory as x does, so that their product is one pass over both.
    mask = torch.empty_like(x)
    mask.copy_(kept.as_strided(mask.shape, mask.stride()))
    return cast(Tensor, _Masked.apply(x, mask, _WORD / (_WORD - dropped)))


class _Masked(Function):
    """The scale stays apart from the mask, since bf16 would round it by up to 0.4%."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, mask: Tensor, scale: float) -> Tensor:
        ctx.save_for_backward(mask)
        ctx.scale = scale
        return torch.addcmul(x.new_zeros(()), mask, x, value=scale)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        masked = torch.addcmul(gradient.new_zeros(()), ctx.saved_tensors[0], gradient, value=ctx.scale)
        return masked, None, None
