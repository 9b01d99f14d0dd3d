"""Holds a model to the limit on its layers as it is expanded."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache

from nnspec.diagnostics import Fault
from nnspec.graph import Layer, Result
from nnspec.spec import Table, limits
from nnspec.validator.context import Context, Stop

_STEPS_FOR_A_LAYER = 3
"""Containers and layers that are left out cost time too, so they have a bound of their own."""
_LOOK_AHEAD_FROM = 10_000
_LOOK_AHEAD_STEPS = 50_000
"""A look ahead that takes more is given up, since it would cost as much as the expansion itself."""
STACK_KEYS = ("num_layers", "num_encoder_layers", "num_decoder_layers")


class Tally:
    """Counts what has been expanded, and stops at the limit.

    Once a model is on course to be large, `look_ahead` tells whether it passes the limit. That look is a
    second expansion, whose Tally has no `look_ahead`: it counts and skips what is sure to be alike.
    """

    def __init__(self, context: Context, look_ahead: Callable[[], bool] | None) -> None:
        self._context = context
        self._look_ahead = look_ahead and cache(look_ahead)
        self.steps = 0
        self._skipped_steps = 0
        self.layers = 0
        self.is_past_limit = False

    def add_step(self, table: Table) -> None:
        self.steps += 1
        self.expect(0, table)
        if self._look_ahead:
            self._foresee(0, table)
        elif self.steps - self._skipped_steps > _LOOK_AHEAD_STEPS:
            raise Stop

    def skip(self, layers: int, steps: int, table: Table) -> None:
        """Counts what a look ahead does not expand."""
        self.steps += steps
        self._skipped_steps += steps
        self.add_layers(layers, table)

    def add_layers(self, count: int, table: Table) -> None:
        self.layers += count
        self.expect(0, table)

    def expect(self, layers: int, table: Table) -> None:
        """Refuses the model if so much more is sure to come."""
        if self.layers + layers > limits.LAYERS or self.steps > _STEPS_FOR_A_LAYER * limits.LAYERS:
            self._refuse(table)

    def copies(self, count: int, table: Table, are_alike: Callable[[], bool]) -> Iterator[int]:
        """Counts through a repeat. `are_alike` tells whether the copies to come will be like the last."""
        for index in range(count):
            layers, steps = self.layers, self.steps
            yield index
            left = count - index - 1
            layers, steps = left * (self.layers - layers), left * (self.steps - steps)
            if self._look_ahead:
                self._foresee(max(layers, steps), table)
            elif are_alike():
                self.skip(layers, steps, table)
                return

    def _foresee(self, likely_steps: int, table: Table) -> None:
        is_large = self.steps + likely_steps > min(_LOOK_AHEAD_FROM, limits.LAYERS)
        if is_large and self._look_ahead and self._look_ahead():
            self._refuse(table)

    def _refuse(self, table: Table) -> None:
        self.is_past_limit = True
        fault = Fault("limit", f"takes the model past {limits.LAYERS:,} layers")
        self._context.report(fault, subject_of(table), table)


def weight_in_layers(layer: Layer, result: Result) -> int:
    """A stack counts as its layers toward the limit, and a split as its parts."""
    stacks = [getattr(layer, key, None) for key in STACK_KEYS]
    stacked = sum(size for size in stacks if type(size) is int)
    return max(1, stacked, len(result.ports) if result.output is None else 1)


def subject_of(table: Table) -> str:
    """How a message names a layer that has no place yet."""
    return str(table.get("name") or table.get("type") or "a layer")
