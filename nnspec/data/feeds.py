"""Encoded fields, ready to be cut into batches."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from nnspec.data.draws import Draws
from nnspec.data.storage import Array, Rows, chunks, fits_memory

CPU = torch.device("cpu")
_SHARE_OF_DEVICE = 0.25


def as_tensor(array: Array) -> Tensor:
    """Shares the array's memory where torch can."""
    shareable = array.flags.writeable and min(array.strides, default=0) >= 0
    return torch.from_numpy(array if shareable else array.copy())


class Feed:
    """`take` gathers samples as they are stored; `finish` makes of them what the model reads."""

    def __init__(self, values: Rows, dtype: torch.dtype) -> None:
        held = isinstance(values, np.ndarray) and fits_memory(values.nbytes)
        self._stored = values
        self._tensor = as_tensor(values[:]) if held else None
        self._dtype = dtype
        self._moved: dict[torch.device, Self] = {}
        self.device = CPU

    def __len__(self) -> int:
        return len(self._stored)

    def take(self, rows: Tensor, draws: Draws | None = None) -> Tensor:
        if self._tensor is None:
            return as_tensor(self._stored[rows.numpy()]).to(self.device, non_blocking=True)
        if self.device is not CPU:
            rows = rows.to(self.device, non_blocking=True)
        return self._tensor.index_select(0, rows)

    def finish(self, taken: Tensor) -> Tensor:
        return taken if taken.dtype is self._dtype else taken.to(self._dtype)

    def to(self, device: torch.device) -> Self:
        """Parts of one source share their feeds, and so share one copy on the device."""
        if device.type == "cpu":
            return self
        if device not in self._moved:
            moved = self._moved[device] = copy.copy(self)
            moved._move(device)
        return self._moved[device]

    def _move(self, device: torch.device) -> None:
        self.device = device
        if self._tensor is not None:
            self._tensor = self._tensor.to(device)
        elif (
            device.type == "cuda"
            and self._stored.nbytes < _SHARE_OF_DEVICE * torch.cuda.mem_get_info(device)[0]
        ):
            self._tensor = torch.cat([as_tensor(piece).to(device) for piece in chunks(self._stored)])

    def contents(self) -> Iterator[Array]:
        return (np.ascontiguousarray(piece) for piece in chunks(self._stored))


class PictureFeed(Feed):
    """Stored channels-last, or with `prepare` to fit each batch. `take` gives [N, C, H, W]."""

    def __init__(self, values: Rows, dtype: torch.dtype, prepare: Callable[[Tensor], Tensor] | None) -> None:
        super().__init__(values, dtype)
        self._prepare = prepare

    def take(self, rows: Tensor, draws: Draws | None = None) -> Tensor:
        taken = super().take(rows)
        return self._prepare(taken) if self._prepare else taken.permute(0, 3, 1, 2)


class ImageFeed(PictureFeed):
    """Takes bytes, or floats where 1 is white."""

    def deliver_as(self, shape: tuple[int, ...], size: tuple[int, int, int], mean: Array, std: Array) -> Self:
        channels, height, width = size
        self._shape, self._stored_shape = (-1, *shape), (-1, height, width, channels)
        self._as_stored = shape == self._stored_shape[1:] and shape != size
        # A whole image's row of factors is vectorized; three that repeat are not.
        rows = np.stack([1 / (255 * std), 1 / std, -mean / std])
        self._factors = as_tensor(np.tile(rows, height * width).astype(np.float32)).unbind()
        return self

    def finish(self, taken: Tensor) -> Tensor:
        of_bytes, of_floats, shift = self._factors
        values = taken.permute(0, 2, 3, 1).reshape(len(taken), -1).float()
        torch.addcmul(shift, values, of_bytes if taken.dtype is torch.uint8 else of_floats, out=values)
        if self._as_stored or self._stored_shape[3] == 1:
            return super().finish(values.view(self._shape))
        return super().finish(values.view(self._stored_shape).permute(0, 3, 1, 2).reshape(self._shape))

    def _move(self, device: torch.device) -> None:
        super()._move(device)
        self._factors = tuple(factor.to(device) for factor in self._factors)


class MaskFeed(PictureFeed):
    """Class ids in one channel."""

    def __init__(self, values: Rows, dtype: torch.dtype, shape: tuple[int, ...]) -> None:
        super().__init__(values, dtype, None)
        self._shape = shape

    def finish(self, taken: Tensor) -> Tensor:
        if taken[0].numel() == np.prod(self._shape):
            return super().finish(taken).reshape(-1, *self._shape)
        return super().finish(F.one_hot(taken[:, 0].long(), self._shape[0]).permute(0, 3, 1, 2))


class WindowFeed(Feed):
    """Stretches of one long sequence. They tile it, and in training each slides by a random amount."""

    def __init__(self, tokens: Rows, dtype: torch.dtype, length: int, ahead: int, padding: int) -> None:
        super().__init__(tokens, dtype)
        self._length, self._ahead, self._padding = length, ahead, padding

    def __len__(self) -> int:
        return -(-(len(self._stored) - 1) // self._length)

    def take(self, rows: Tensor, draws: Draws | None = None) -> Tensor:
        total = len(self._stored)
        starts = rows.numpy() * self._length
        if draws:
            starts = (starts + draws.about("window").below(self._length)) % max(1, total - self._length)
        places = torch.from_numpy(starts[:, None] + np.arange(self._length))
        tokens = super().take((places + self._ahead).clamp(max=total - 1).view(-1)).view(places.shape)
        return tokens.masked_fill((places >= total - 1).to(self.device, non_blocking=True), self._padding)
