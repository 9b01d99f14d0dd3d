"""Finds where a key path stands in TOML or JSON text. No parser tells, and only diagnostics ask."""

from __future__ import annotations

import json
import re
from bisect import bisect_right
from collections.abc import Callable
from functools import cache, lru_cache
from typing import NamedTuple

import tomli

from nnspec.diagnostics import Keys, Location, Origin, Source
from nnspec.spec import limits

_compiled: Callable[[str], re.Pattern[str]] = cache(re.compile)
"""On use, since a spec without a fault needs no positions."""
_GAP = r"(?:\s+|#[^\n]*)*+"
STRING = "|".join(
    (
        r'"""(?:[^"\\]++|\\(?s:.)|"(?!""))*+"{0,5}',
        r"'''(?:[^']++|'(?!''))*+'{0,5}",
        r'"(?:[^"\\\n]++|\\.)*+"?',
        r"'[^'\n]*+'?",
    )
)
"""Also matches a string that is never closed, so that a search through any text takes linear time."""
_KEY = rf"{STRING}|[\w-]+"
_SCALAR = rf"{STRING}|[^,\]}}#\r\n]*[^,\]}}#\s]"
_NUMBERS = r"\[[-+.,0-9eE\s]{1000,}+\]"
"""A long list of numbers is data, and a fault in it is shown at the whole list."""


class Span(NamedTuple):
    """Offsets of a `key = value`, an item of an array, or a `[table]` with its lines."""

    start: int
    end: int
    value: int
    """Where the value starts; for a table with a header, where the header ends."""
    key: tuple[int, int] | None = None
    header: bool = False


class Spans(dict[Keys, Span]):
    """The span of every value in a text that its parser has accepted."""

    def __init__(self, source: Source) -> None:
        super().__init__()
        self.repeated: Span | None = None
        self._source = source
        self._text = source.text
        self._at = 0
        self.line_starts = [0, *(match.end() for match in re.finditer("\n", source.text))]
        try:
            if source.syntax == "json":
                self._skip()
                self._value((), self._at, None)
            else:
                self._document()
        except RecursionError:
            # Such a text is refused for its depth, at the last value that was reached.
            return

    def _skip(self) -> str:
        self._take(_GAP)
        return self._text[self._at : self._at + 1]

    def _take(self, pattern: str) -> str:
        match = _compiled(pattern).match(self._text, self._at)
        assert match, "the parser accepted this text"
        self._at = match.end()
        return match.group()

    def _document(self) -> None:
        table: Keys = ()
        lengths: dict[Keys, int] = {}
        while character := self._skip():
            if character != "[":
                self._pair(table)
                if table:
                    self[table] = self[table]._replace(end=self._at)
                continue
            start = self._at
            brackets = 2 if self._text.startswith("[[", start) else 1
            self._at += brackets
            parts = self._dotted_key()
            self._at += brackets
            table = ()
            for part, key in parts:
                table += (part,)
                span = Span(start, self._at, self._at, key, header=True)
                self.setdefault(table, span)
                if brackets == 2 and key == parts[-1][1]:
                    lengths[table] = lengths.get(table, 0) + 1
                if table in lengths:
                    table += (lengths[table] - 1,)
            self[table] = span

    def _dotted_key(self) -> list[tuple[str, tuple[int, int]]]:
        parts = []
        while True:
            self._skip()
            start, name = self._at, self._take(_KEY)
            if name[0] in "\"'":
                name = json.loads(name) if self._source.syntax == "json" else tomli.loads(f"k={name}")["k"]
            parts.append((name, (start, self._at)))
            if self._skip() != ".":
                return parts
            self._at += 1

    def _pair(self, keys: Keys) -> None:
        start = self._at
        *tables, (name, key) = self._dotted_key()
        for part, place in tables:
            keys += (part,)
            self.setdefault(keys, Span(*place, place[1], place, header=True))
        self._at += 1
        self._skip()
        self._value((*keys, name), start, key)

    def _value(self, keys: Keys, start: int, key: tuple[int, int] | None) -> None:
        value, opener = self._at, self._text[self._at]
        if opener == "[" and (numbers := _compiled(_NUMBERS).match(self._text, value)):
            self._at = numbers.end()
        elif opener in "[{":
            self._at += 1
            index = 0
            while (character := self._skip()) not in "]}":
                if character == ",":
                    self._at += 1
                elif opener == "{":
                    self._pair(keys)
                else:
                    self._value((*keys, index), self._at, None)
                    index += 1
            self._at += 1
        else:
            self._take(_SCALAR)
        span = Span(start, self._at, value, key)
        if key and keys in self and not self.repeated:
            self.repeated = span
        self[keys] = span


@lru_cache(maxsize=16)
def spans_of(source: Source) -> Spans:
    return Spans(source)


def locate(origin: Origin, code: str = "") -> Location:
    """Where a fault with this code is shown: at its value, or at the nearest container that is written."""
    source, keys = origin
    if not source.text or (code == "limit" and len(source.text) > limits.LARGE_TEXT):
        return Location(source.name)
    spans = spans_of(source)
    while keys and keys not in spans:
        keys = keys[:-1]
    span = spans.get(keys, Span(0, 0, 0))
    return locate_offsets(source, span.start, span.value if span.header else span.end, spans.line_starts)


def locate_offsets(source: Source, start: int, end: int, line_starts: list[int] | None = None) -> Location:
    text = source.text
    line = bisect_right(line_starts, start) if line_starts else text.count("\n", 0, start) + 1
    line_start = line_starts[line - 1] if line_starts else text.rfind("\n", 0, start) + 1
    return Location(source.name, line, start - line_start + 1, end - start, _line_at(text, line_start))


@lru_cache(maxsize=4)
def _line_at(text: str, start: int) -> str:
    """Minified JSON is one line, which its diagnostics must share."""
    end = text.find("\n", start)
    return text[start : end if end >= 0 else None].removesuffix("\r")
