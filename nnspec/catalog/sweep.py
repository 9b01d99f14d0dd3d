"""The `[sweep]` table: its settings, and the ranges that it searches."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from nnspec.catalog.arguments import NonNegative, Positive, PositiveFloat
from nnspec.graph import Entry
from nnspec.graph.layer import NOTHING


class Range(Entry):
    """The numbers from `low` to `high`, both included: integers where all that is written is one.

    low: The least value.
    high: The greatest value.
    log: Draw evenly on a logarithmic scale.
    step: Draw only `low` and whole steps from it.
    """

    low: int | float
    high: int | float
    log: bool = False
    step: Positive | PositiveFloat | None = None

    @property
    def is_whole(self) -> bool:
        return all(isinstance(number, int) for number in (self.low, self.high, self.step or 1))


Space = Mapping[str, Range | list[Any]]
"""For each key or param, a range or the choices."""


class SweepSettings(Entry):
    """What `nnspec sweep` searches, for how long, and within which budget."""

    trials: Positive = 20
    metric: str | None = None
    prune: bool | None = None
    max_parameters: Positive | PositiveFloat | None = None
    max_macs: Positive | PositiveFloat | None = None
    seed: NonNegative = 0
    # The validator reads this key by key, and stores a Space.
    set: Mapping[str, Any] = NOTHING


def samples_of(values: Range | list[Any]) -> list[Any]:
    """Enough values to show what a key changes."""
    return [values.low, values.high] if isinstance(values, Range) else values
