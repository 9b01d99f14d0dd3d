"""What can be told of a repeat's copies without expanding them all."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from nnspec.graph import Call, Tensor
from nnspec.spec import Table
from nnspec.spec.expressions import names_used, texts_in

_INDEX = re.compile(r"\bi\b")


def is_numbered(table: Table) -> bool:
    """Whether the copies are siblings, each with a name of its own."""
    return "repeat" in table and "i" in names_used(table.get("name"))


def reads_index(table: Mapping[str, Any]) -> bool:
    """Whether `i` may change a copy. Formulas read it without `${}`, so any such word counts."""
    layers = table.get("layers")
    if not isinstance(layers, list):
        return any(_INDEX.search(text) for text in texts_in(table))
    # A repeat within has an `i` of its own for all but its count.
    inner = (item.only("repeat") or item if isinstance(item, Table) else {"type": item} for item in layers)
    return reads_index({**table, "layers": None}) or any(map(reads_index, inner))


def sameness(calls: Sequence[Call], is_uniform: Callable[[], bool]) -> Callable[[], bool]:
    """A test to run after each copy: two in a row with the same results tell what the rest will be."""
    start = len(calls)
    previous: list[Tensor] | None = None

    def are_alike() -> bool:
        nonlocal start, previous
        before, previous = (
            previous,
            [value.tensor for call in calls[start:] for value in call.outputs.values()],
        )
        start = len(calls)
        return before == previous and is_uniform()

    return are_alike
