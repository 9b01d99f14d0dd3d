"""Holds a model to the limit on its layers as it is expanded."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache

from nnspec.diagnostics import Fault
from nnspec.graph import Layer, Result
from nnspec.spec import Table, limits
from nnspec.validator.context import Context

_STEPS_FOR_A_LAYER = 3
"""Containers and layers that are left out cost time too, so they have a bound of their own."""
STACK_KEYS = ("num_layers", "num_encoder_layers", "num_decoder_layers")


class Tally:
    """Counts what has been expanded, and stops at the limit.

    Once a repeat is on course to pass it, `look_ahead` tells whether the model does. That look is a second
    expansion, whose Tally has no `look_ahead`: it counts and skips the copies that are sure to be alike.
    """

    def __init__(self, context: Context, look_ahead: Callable[[], bool] | None) -> None:
        self._context = context
        self._look_ahead = look_ahead and cache(look_ahead)
        self._steps = 0
        self.layers = 0
        self.is_past_limit = False

    def add_step(self, table: Table) -> None:
        self._steps += 1
        self.expect(0, table)

    def add_layers(self, count: int, table: Table) -> None:
        self.layers += count
        self.expect(0, table)

    def expect(self, layers: int, table: Table) -> None:
        """Refuses the model if so much more is sure to come."""
        if self._passes_limit(layers):
            self._refuse(table)

    def copies(self, count: int, table: Table, are_alike: Callable[[], bool]) -> Iterator[int]:
        """Counts through a repeat. `are_alike` tells whether the copies to come will be like the last."""
        for index in range(count):
            layers, steps = self.layers, self._steps
            yield index
            left = count - index - 1
            layers, steps = left * (self.layers - layers), left * (self._steps - steps)
            if self._look_ahead:
                if self._passes_limit(layers, steps) and self._look_ahead():
                    self._refuse(table)
            elif are_alike():
                self._steps += steps
                self.add_layers(layers, table)
                return

    def _passes_limit(self, layers: int, steps: int = 0) -> bool:
        most = limits.LAYERS
        return self.layers + layers > most or self._steps + steps > _STEPS_FOR_A_LAYER * most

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
