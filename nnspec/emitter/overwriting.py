"""Finds where a residual block can work in place. Whether anything is watching is asked at run time."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from nnspec.graph import Call, Module, Trait, Value


class Overwriting(NamedTuple):
    paths: frozenset[str] = frozenset()
    """The sums and the ReLUs that may write over their first input."""
    makers: tuple[str, ...] = ()
    """The names of the layers whose results are lost in this way."""
    relus: tuple[str, ...] = ()
    """The names of those that are then not called."""


def find_overwriting(block: Module, calls: Sequence[Call], returns: Iterable[Value]) -> Overwriting:
    """Only on images, where a new tensor costs enough to repay the longer source."""
    names = _own_layers(block)
    readers = Counter([*returns, *(value for call in calls for value in call.inputs.values())])
    spare: dict[Value, Call] = {}
    pairs: list[tuple[Call, Call]] = []
    for call in (call for call in calls if call.path in names):
        traits, is_sum = call.layer.traits, _is_plain_sum(call)
        if (is_sum or Trait.RECTIFIER in traits) and (maker := spare.get(next(iter(call.inputs.values())))):
            pairs.append((maker, call))
        is_fresh = is_sum or not traits.isdisjoint({Trait.CONVOLVES, Trait.CENTRES})
        if is_fresh and call.output.tensor.rank == 4 and readers[call.output] == 1:
            spare[call.output] = call
    if not any(_is_plain_sum(writer) for _, writer in pairs):
        return Overwriting()
    return Overwriting(
        frozenset(writer.path for _, writer in pairs),
        tuple(names[maker.path] for maker, _ in pairs if not _is_plain_sum(maker)),
        tuple(names[writer.path] for _, writer in pairs if not _is_plain_sum(writer)),
    )


def _own_layers(block: Module) -> Mapping[str, str]:
    """By their paths, the names of the children that are layers and reuse no other."""
    prefix = f"{block.owner}." if block.owner else ""
    return {c.path: c.name for c in block.children if c.kind == "layer" and c.owner == prefix + c.name}


def _is_plain_sum(call: Call) -> bool:
    """Of two tensors and nothing else, neither of which is broadcast or converted."""
    kinds = [(value.shape, value.tensor.dtype) for value in call.inputs.values()]
    is_pair = len(kinds) == 2 and kinds[0] == kinds[1]
    return is_pair and Trait.SUM in call.layer.traits and not call.layer.given
