"""Tables and arrays that remember where each of their values was written."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Mapping
from typing import Any

from nnspec.diagnostics import Diagnostic, Fault, Keys, Origin, SpecError
from nnspec.spec import limits
from nnspec.spec.positions import locate


class _Located:
    __slots__ = ()

    origin: Origin
    origins: dict[Any, Origin]
    """The values that came from another place than the container did."""

    def origin_of(self, key: str | int) -> Origin:
        return self.origins.get(key) or self.origin.at(key)


class Table(_Located, dict[str, Any]):
    __slots__ = ("origin", "origins")

    def __init__(self, items: Any, origin: Origin, origins: dict[Any, Origin] | None = None) -> None:
        super().__init__(items)
        self.origin = origin
        self.origins = origins or {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Table, (dict(self), self.origin, self.origins)

    def without(self, *keys: str) -> Table:
        dropped = set(keys)
        return Table({key: self[key] for key in self if key not in dropped}, self.origin, self.origins)

    def only(self, *keys: str) -> Table:
        kept = set(keys)
        return Table({key: self[key] for key in self if key in kept}, self.origin, self.origins)

    def updated(self, other: Table) -> Table:
        origins = self.origins | {key: other.origin_of(key) for key in other}
        return Table({**self, **other}, self.origin, origins)


class Array(_Located, list[Any]):
    __slots__ = ("origin", "origins")

    def __init__(
        self, items: Iterable[Any], origin: Origin, origins: dict[Any, Origin] | None = None
    ) -> None:
        super().__init__(items)
        self.origin = origin
        self.origins = origins or {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Array, (list(self), self.origin, self.origins)


def as_typed(value: Any, origin: Origin) -> Any:
    """A bare string as the table that it is short for; anything else as it is."""
    return Table({"type": value}, origin, {"type": origin}) if isinstance(value, str) else value


def as_array(parent: Table, key: str) -> Array:
    """The value under a key that takes one item or a list of them."""
    value, origin = parent.get(key, []), parent.origin_of(key)
    if isinstance(value, Array):
        return value
    return Array(value, origin) if isinstance(value, list) else Array([value], origin, {0: origin})


def origin_within(where: Table | Array | Origin, keys: Keys) -> Origin:
    """Where the value at these keys was written, or would be."""
    if isinstance(where, Origin):
        return where.at(*keys)
    if not keys:
        return where.origin
    try:
        inner = where[keys[0]]  # type: ignore[index]
    except (LookupError, TypeError):
        inner = None
    deeper = len(keys) > 1 and isinstance(inner, Table | Array)
    return origin_within(inner if deeper else where.origin_of(keys[0]), keys[1:])


def refusal(fault: Fault, origin: Origin) -> SpecError:
    """The error for a fault that stops a spec from being read at all."""
    return SpecError([Diagnostic("error", fault.code, fault.message, fault.help, locate(origin, fault.code))])


def adopt(value: Any, origin: Origin) -> Any:
    """Plain data as Tables and Arrays, held to the limits. NumPy's and PyTorch's values count as plain."""
    value = value.tolist() if hasattr(value, "tolist") else value
    try:
        if not isinstance(value, list | tuple | Mapping):
            return _scalar(value)
        if len(origin.keys) > limits.TREE_DEPTH:
            raise limits.too_deep()
        if not isinstance(value, list | tuple):
            return Table({_key(key): _member(item, origin, key) for key, item in value.items()}, origin)
        limits.check_length(len(value))
        return Array([_member(item, origin, index) for index, item in enumerate(value)], origin)
    except Fault as fault:
        raise refusal(fault.about("the spec"), origin) from None


def _member(value: Any, parent: Origin, key: str | int) -> Any:
    """A file may hold millions of ordinary values, whose origins nothing will ask for."""
    if type(value) is int and value.bit_length() <= limits.INTEGER_BITS:
        return value
    if type(value) is str and value.isascii() and len(value) <= limits.ELEMENTS:
        return value
    if type(value) is float and not math.isnan(value):
        return value
    return adopt(value, parent.at(key))


def _key(key: Any) -> str:
    if not isinstance(key, str):
        raise Fault("bad-value", f"has a key of the type {type(key).__name__}", "a key is a string")
    _scalar(key)
    return key


def _scalar(value: Any) -> Any:
    if isinstance(value, str | os.PathLike):
        text = str(value)
        limits.check_length(len(text))
        if not text.isascii() and any("\ud800" <= c <= "\udfff" for c in text):
            raise Fault("bad-value", "has a string with half of a Unicode character")
        return text
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int):
        return limits.checked_integer(int(value))
    if isinstance(value, float) and not math.isnan(value):
        return float(value)
    kind = "NaN" if isinstance(value, float) else f"a value of the type {type(value).__name__}"
    raise Fault("bad-value", f"has {kind}", "a spec holds strings, numbers, booleans, lists and tables")


def plain(value: Any) -> Any:
    """The same data as ordinary dicts and lists."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return [plain(item) for item in value] if isinstance(value, list) else value
