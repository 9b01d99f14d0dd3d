"""The arithmetic of `fourier.py`: three matrices that turn a convolution into few products.

The image and the filter each become a sum of waves, and only like waves are multiplied. Everything is
real: a complex product is three real ones, of the factors' projections on directions 60 degrees apart.
Down the image the frequencies are odd halves, which pairs every wave with its conjugate, so that half of
them suffice. All three transforms keep lengths in proportion, so rounding errors stay small even in bf16.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

Pair = tuple[int, int]
Factors = tuple[np.ndarray, np.ndarray]
"""[frequency down, part, row] and [wave across, part, column]. A wave is the sum of its parts' products."""

# Karatsuba's way, for a padded 3-wide filter on one or two pixels: rows for the input, filter and result.
_TINY = {
    1: ([[1]], [[0, 1, 0]], [[1]]),
    2: ([[1, 1], [0, 1], [1, 0]], [[0, 1, 0], [0, -1, 1], [1, -1, 0]], [[1, 1], [1, 0], [0, 1]]),
}


class Geometry(NamedTuple):
    """Of a convolution with stride 1. An odd pixel of padding comes last, as in PyTorch."""

    source: Pair
    window: Pair
    result: Pair

    @property
    def waves(self) -> int:
        if self._is_tiny:
            return math.prod(len(_TINY[size][0]) for size in self.source)
        return self._periods[0] // 2 * self._periods[1] * 3

    def factors(self) -> list[Factors]:
        """For the input, the filters and the result."""
        if self._is_tiny:
            matrices = zip(*(_TINY[size] for size in self.source), strict=True)
            return [(np.array(down)[:, None], np.array(across)[:, None]) for down, across in matrices]
        down, across = self._cosines(self.result, turn=2)
        return [
            self._cosines(self.source, turn=1),
            self._cosines(self.window, turn=-1, origin=(self._padding[0] // 2, self._padding[1] // 2)),
            (down * 4 / self.waves, across),
        ]

    def least_batch(self, ins: int, outs: int, traffic: float) -> int | None:
        """From which the waves are quicker over the forward and both backward products; None for never."""
        direct = 3 * ins * outs * math.prod([*self.result, *self.window])
        transforms = 4 * (ins * self.source[1] + outs * self.result[1]) + traffic * (ins + outs)
        saved = direct - self.waves * (3 * ins * outs + transforms)
        return math.ceil(self.waves * traffic * ins * outs / saved) if saved > 0 else None

    @property
    def _is_tiny(self) -> bool:
        return self.source == self.result and self.window == (3, 3) and max(self.source) in _TINY

    @property
    def _padding(self) -> list[int]:
        return [result - source + window - 1 for source, window, result in zip(*self, strict=True)]

    @property
    def _periods(self) -> Pair:
        """The shortest in which nothing wraps around. The two sides' padding may overlap, as it is zero."""
        height, width = (
            size + (both + 1) // 2 for size, both in zip(self.source, self._padding, strict=True)
        )
        return height + height % 2, width

    def _cosines(self, size: Pair, turn: int, origin: Pair = (0, 0)) -> Factors:
        """cos(phase down + phase across + turn * direction), by the formula for the cosine of a sum."""
        height, width = self._periods
        rows, columns = (np.arange(length) - start for length, start in zip(size, origin, strict=True))
        down = np.outer(np.arange(height // 2) + 0.5, rows) * 2 * np.pi / height
        across = np.outer(np.arange(width), columns) * 2 * np.pi / width
        across = (across[:, None] + turn * np.arange(3)[:, None] * np.pi / 3).reshape(-1, len(columns))
        return np.stack([np.cos(down), np.sin(down)], 1), np.stack([np.cos(across), -np.sin(across)], 1)
