"""What a rewrite takes and gives: the calls of a Graph that some results need."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from nnspec.graph import Call, Graph, Trait, Value
from nnspec.graph.dims import usual

Changes = Iterator[tuple[Call, list[Call]]]
"""Each call that a rewrite replaces, with what takes its place."""


@dataclass(frozen=True)
class Program:
    graph: Graph
    calls: tuple[Call, ...]
    outputs: tuple[Value, ...]
    training: bool
    device: str
    precision: str = "fp32"
    traffic: float = 0
    """See `Plan.traffic`."""

    @cached_property
    def _readers(self) -> Mapping[Value, list[Call | None]]:
        readers: dict[Value, list[Call | None]] = {value: [None] for value in self.outputs}
        for call in self.calls:
            for value in call.inputs.values():
                readers.setdefault(value, []).append(call)
        return readers

    def only_reader(self, call: Call) -> Call | None:
        """The one call that reads this call's results, where nothing else does."""
        readers = [reader for value in call.outputs.values() for reader in self._readers.get(value, ())]
        return readers[0] if len(readers) == 1 and call.output in self._readers else None

    def pool_after(self, call: Call) -> Call | None:
        pool = self.only_reader(call)
        return pool if pool and has(pool, Trait.MAX_POOL) and self.uses_plain_result_only(pool) else None

    def rectifier_after(self, call: Call) -> Call | None:
        reader = self.only_reader(call)
        return reader if reader and has(reader, Trait.RECTIFIER) else None

    def written(self, call: Call) -> Any:
        """The layer with the spec's arguments, whatever has taken its place in the call."""
        return self.graph.modules[call.owner].layer

    def owns(self, call: Call, *weights: str) -> bool:
        return all(f"{call.owner}.{name}" in self.graph.parameters for name in weights)

    def uses_plain_result_only(self, call: Call) -> bool:
        return not any(port and value in self._readers for port, value in call.outputs.items())

    def work(self, call: Call) -> int:
        """Multiply-accumulates for one batch."""
        return call.macs * self.graph.recipe.train.batch_size

    def elements(self, value: Value) -> int:
        return usual(value.tensor.elements) * self.graph.recipe.train.batch_size

    def replacing(self, changes: Mapping[int, Iterable[Call]]) -> Program:
        """`changes` holds, by the id of a call, the calls that take its place."""
        calls = tuple(new for call in self.calls for new in changes.get(id(call), (call,)))
        return replace(self, calls=calls)


def first_input(call: Call) -> Value:
    return next(iter(call.inputs.values()))


def has(call: Call, *traits: Trait) -> bool:
    return call.layer.traits.issuperset(traits)


def halves(pool: Call) -> bool:
    """Whether a max-pool takes an image's 2 x 2 squares."""
    wanted = {"kernel_size": 2, "stride": 2, "padding": 0, "dilation": 1, "ceil_mode": False}
    given = {name: value for name, value in pool.layer.given.items() if name in wanted and value is not None}
    fits = all(value in (wanted[name], [wanted[name]] * 2) for name, value in given.items())
    return fits and "kernel_size" in given and first_input(pool).tensor.rank == 4
