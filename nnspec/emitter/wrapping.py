"""Breaks long lines of source at their brackets and commas."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

WIDTH = 100
STRING = r""""(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'"""
_TOKEN = re.compile(rf"{STRING}|#.*|[()\[\]{{}},]|\bfor\b| [-+*/@] ")
_STEP = "    "


class _Brackets(NamedTuple):
    start: int
    end: int
    """Around what they hold."""


def wrapped(source: str) -> str:
    return "\n".join(piece for line in source.split("\n") for piece in _pieces(line))


def _pieces(line: str) -> Iterator[str]:
    candidates = _outer_brackets(line) if _is_long(line) else ()
    brackets = max(candidates, key=lambda each: each.end - each.start, default=None)
    if brackets is None or brackets.start == brackets.end:
        yield line
        return
    indent = line[: len(line) - len(line.lstrip())]
    inside = line[brackets.start : brackets.end]
    yield line[: brackets.start]
    for row in _rows(inside) if _is_long(indent + _STEP + inside) else [inside]:
        yield from _pieces(indent + _STEP + row)
    yield from _pieces(indent + line[brackets.end :])


def _is_long(line: str) -> bool:
    return len(line) > WIDTH


def _outer_tokens(text: str) -> Iterator[re.Match[str]]:
    """Those that no brackets of the text enclose."""
    depth = 0
    for token in _TOKEN.finditer(text):
        if token[0] in ")]}":
            depth = max(0, depth - 1)
        if depth == 0:
            yield token
        depth += token[0] in "([{"


def _outer_brackets(line: str) -> Iterator[_Brackets]:
    start = None
    for token in _outer_tokens(line):
        if token[0] in "([{":
            start = token.end()
        elif token[0] in ")]}" and start is not None:
            yield _Brackets(start, token.start())
            start = None


def _rows(inside: str) -> list[str]:
    """A row for each clause of a comprehension, else for each item, else for each term."""
    tokens = list(_outer_tokens(inside))

    def cut(places: list[int]) -> list[str]:
        parts = (inside[a:b].strip() for a, b in zip([0, *places], [*places, len(inside)], strict=True))
        return [part for part in parts if part]

    if clauses := [token.start() for token in tokens if token[0] == "for"]:
        return cut(clauses)
    if commas := [token.end() for token in tokens if token[0] == ","]:
        return [row.removesuffix(",") + "," for row in cut(commas)]
    return cut([token.start() for token in tokens if token[0] in (" + ", " - ")])
