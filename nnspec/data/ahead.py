"""Makes several small batches in one go, since most of a small batch's cost is that of the calls."""

from __future__ import annotations

import torch
from torch import Tensor

from nnspec.data.split import Batch, Split

_BYTES_AT_ONCE = 2**21
_BYTES_ON_GPU = 2**26
_MOST_BATCHES = 64


class Ahead:
    """For reading an epoch's order from front to back, in batches of `size`."""

    def __init__(self, split: Split, size: int) -> None:
        self._split, self._size = split, size
        sample = split.batch(torch.tensor([0])).values()
        room = _BYTES_ON_GPU if any(value.is_cuda for value in sample) else _BYTES_AT_ONCE
        self._stretch = size * min(
            _MOST_BATCHES, room // max(1, size * sum(value.nbytes for value in sample))
        )
        self._order: Tensor | None = None
        self._seed: int | None = None
        self._ready: dict[int, Batch] = {}

    def batch(self, order: Tensor, span: slice, augment_seed: int | None) -> Batch:
        """As `split.batch(order[span], augment_seed)`."""
        start = span.start
        if span.stop - start != self._size or self._stretch <= self._size:
            return self._split.batch(order[span], augment_seed)
        if start not in self._ready or order is not self._order or augment_seed != self._seed:
            self._prepare(order, start, augment_seed)
        return self._ready.pop(start)

    def _prepare(self, order: Tensor, start: int, augment_seed: int | None) -> None:
        # Stretches begin at fixed places, so that a resumed run computes each value the same way.
        first = start - start % self._stretch
        whole = self._split.batch(order[first : first + self._stretch], augment_seed)
        pieces = zip(*(value.split(self._size) for value in whole.values()), strict=True)
        self._order, self._seed = order, augment_seed
        self._ready = {
            first + number * self._size: dict(zip(whole, values, strict=True))
            for number, values in enumerate(pieces)
        }
