"""How tensors lie in memory. PyTorch vectorizes an operation only where all its operands lie alike."""

from __future__ import annotations

import torch
from torch import Tensor

_INTEGERS = {2: torch.int16, 4: torch.int32, 8: torch.int64}


def bits(x: Tensor) -> Tensor:
    """The same memory as integers. PyTorch widens each bf16 to compute with it, and takes twice as long."""
    return x.view(_INTEGERS[x.element_size()])


def laid_like(x: Tensor, model: Tensor) -> Tensor:
    return x if x.stride() == model.stride() else torch.empty_like(model, dtype=x.dtype).copy_(x)


def transposed(matrices: Tensor) -> Tensor:
    """`matrices.mT.contiguous()`, through the one kernel of PyTorch's that transposes with vectors."""
    count, rows, columns = matrices.shape
    pixels = matrices.reshape(1, count, 1, rows * columns).permute(0, 3, 1, 2)
    return torch.channel_shuffle(pixels, rows).permute(0, 2, 3, 1).reshape(count, columns, rows)


def flatten(x: Tensor) -> Tensor:
    """Each channels-last image as a row. Its gradient is channels-last again."""
    return transposed(x.permute(0, 2, 3, 1).flatten(1, 2)).flatten(1)
