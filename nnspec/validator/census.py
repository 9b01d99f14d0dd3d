"""Counts layers ahead of their expansion, so that a model past the limit is refused at once."""

from __future__ import annotations

from collections import ChainMap
from contextlib import suppress
from typing import Any

from nnspec.graph.dims import recording
from nnspec.spec import Array, Table, as_typed, limits
from nnspec.spec.expressions import Effort
from nnspec.validator.context import FAILED, attempt
from nnspec.validator.scope import Constants, Scope
from nnspec.validator.tally import STACK_KEYS, Tally

_MOST_VISITS = 50_000
"""Beyond one for each layer that is written."""


class _Watched(ChainMap[str, Any]):
    """The params of one copy of a repeat, which tell whether its `i` was read."""

    def __init__(self, base: Constants, index: int) -> None:
        super().__init__({"i": index}, base)
        self.read_index = False
        self.base = base

    def __getitem__(self, name: str) -> Any:
        self.read_index |= name == "i"
        return super().__getitem__(name)


class _TooLong(Exception):
    """Counting ahead would take as long as expanding."""


class Census:
    """Counts from params alone, in far less time than expanding takes.

    What it cannot know, such as an `if` on a shape, counts as nothing. So it is asked again at each container
    and repeat, whose params and count are known by then. An empty container is one layer.
    """

    def __init__(self, blocks: Table, constants: Constants, tally: Tally) -> None:
        self._blocks = {name.lower(): body for name, body in blocks.items() if isinstance(body, Table)}
        self._globals = constants
        self._tally = tally
        self._effort = Effort(limits.EFFORT // 10)
        self._known: dict[tuple[str, str], int] = {}
        self._repeats: dict[tuple[int, int, int], tuple[int, object]] = {}
        """Each size is kept with its params, so that their id stays theirs."""
        self._seen: set[int] = set()
        self._visits_left = _MOST_VISITS

    def check_container(self, body: Table, constants: Constants) -> None:
        # The census asks questions that the model does not, so its answers are no constraints.
        with suppress(_TooLong), recording():
            self._body(body, constants, 0)

    def check_repeat(self, table: Table, count: int, constants: Constants) -> None:
        with suppress(_TooLong), recording():
            self._tally.expect(self._sum_of_copies(table, constants, count, 0), table)

    def _value(self, written: Any, constants: Constants) -> Any:
        is_literal = written is None or (isinstance(written, str) and "${" not in written)
        return written if is_literal else attempt(written, Scope(constants), self._effort)

    def _body(self, body: Table, constants: Constants, depth: int) -> int:
        if depth > limits.NESTING:
            raise _TooLong
        layers, total = body.get("layers"), 0
        if not isinstance(layers, Array):
            return 0
        if id(layers) not in self._seen:
            self._seen.add(id(layers))
            self._visits_left += len(layers)
        named: dict[str, int] = {}
        for index, item in enumerate(layers):
            table = item if isinstance(item, Table) else as_typed(item, layers.origin_of(index))
            if not isinstance(table, Table):
                continue
            size = self._copies(table, constants, depth)
            if "reuse" in table:
                size *= named.get(str(table["reuse"]), 0)
            named[str(table.get("name"))] = size
            total += size
            self._tally.expect(total, table)
        return total

    def _copies(self, table: Table, constants: Constants, depth: int) -> int:
        if "repeat" not in table:
            return self._one(table, constants, depth)
        count = self._value(table["repeat"], constants)
        if type(count) is not int or count > limits.REPEAT:
            return 0
        # A repeat has its own `i`, so it is the same in every copy of a repeat around it.
        base = constants.base if isinstance(constants, _Watched) else constants
        key = (id(table), id(base), count)
        if key not in self._repeats:
            self._repeats[key] = self._sum_of_copies(table, base, count, depth), base
        return self._repeats[key][0]

    def _sum_of_copies(self, table: Table, constants: Constants, count: int, depth: int) -> int:
        total = 0
        for index in range(count):
            watched = _Watched(constants, index)
            size = self._one(table, watched, depth)
            if not watched.read_index:
                return total + size * (count - index)
            total += size
            if total > limits.LAYERS:
                break
        return total

    def _one(self, table: Table, constants: Constants, depth: int) -> int:
        self._visits_left -= 1
        if self._visits_left < 0:
            raise _TooLong
        if "if" in table and ((present := self._value(table["if"], constants)) is FAILED or not present):
            return 0
        name = str(self._value(table.get("type"), constants)).lower()
        if name in self._blocks:
            return max(1, self._block(name, table, constants, depth))
        if name == "sequential":
            return max(1, self._body(table, constants, depth + 1))
        stacks = [self._value(table[key], constants) for key in STACK_KEYS if key in table]
        return max(1, sum(size for size in stacks if type(size) is int and size <= limits.REPEAT))

    def _block(self, name: str, table: Table, outer: Constants, depth: int) -> int:
        body = self._blocks[name]
        declared = body["params"] if isinstance(body.get("params"), Table) else {}
        given = {key: self._value(table[key], outer) for key in declared if key in table}
        use = (name, repr(given))
        if use not in self._known:
            constants = ChainMap(dict(given), self._globals)
            for key in declared:
                constants[key] = given[key] if key in given else self._value(declared[key], constants)
            self._known[use] = self._body(body, constants, depth + 1)
        return self._known[use]
