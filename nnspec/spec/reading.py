"""One TOML or JSON file to a Table."""

from __future__ import annotations

import json
import math
import re
from pathlib import Path
from typing import Any

import tomli

from nnspec.diagnostics import Diagnostic, Fault, Location, Origin, Source, SpecError
from nnspec.spec import limits
from nnspec.spec.positions import STRING, locate_offsets, spans_of
from nnspec.spec.tree import Table, adopt, refusal

SUFFIXES = (".toml", ".json")

_KEY_PART = r"""(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+')[ \t]*+\.[ \t]*+"""
_TOO_MANY_DOTS = re.compile(rf"(?:^|[\[{{,])[ \t]*+(?:{_KEY_PART}){{{limits.TREE_DEPTH + 1}}}", re.MULTILINE)
"""The TOML parser's time grows with the square of a dotted key's length."""

# Only large files need these, so they are compiled on use.
_PROSE = rf"({STRING})|#.*"
_LONG_INTEGER = r"[0-9](?<![\w.][0-9])[0-9]{18,}+(?![\w.])"
_LONG_WORD = rf"\w(?<!\w\w)\w{{{limits.ELEMENTS}}}"
"""The TOML parser takes a hundred bytes of memory for each digit of a number."""
_NOT_STRUCTURE = bytes(set(range(256)) - set(b"[]{},"))

_MISTYPED = {
    "True": "write true in lower case",
    "False": "write false in lower case",
    "None": 'write "${None}", or leave the key out',
    "(": "write a list with square brackets: [3, 3]",
    "$": 'an expression stands in quotes: "${width}"',
    ".": "write a digit before the point: 0.5",
    "```": "remove the ``` lines, which belong to Markdown",
    "\r": "the lines end with CR alone; save the file with LF or CRLF",
    ":": "TOML writes key = value",
    **dict.fromkeys("\u201c\u201d\u2018\u2019", 'use straight quotes: "'),
    "\u00a0": "this is a no-break space; replace it with a plain one",
}


def read_source(path: Path) -> Source:
    place = Origin(Source(str(path)))
    if path.suffix.lower() not in SUFFIXES:
        raise refusal(Fault("unreadable", f"{path} is neither a .toml nor a .json file"), place)
    try:
        with path.open("rb") as file:
            content = file.read(limits.FILE_BYTES + 1)
        if len(content) > limits.FILE_BYTES:
            raise refusal(Fault("limit", f"{path} is larger than 16 MB"), place)
        text = content.decode("utf-8-sig")
    except OSError as error:
        raise refusal(Fault("unreadable", f"cannot read {path}: {error.strerror}"), place) from None
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        message, help = f"{path} is not UTF-8 text", "save it with the encoding UTF-8"
        raise SpecError(
            [Diagnostic("error", "encoding", message, help, Location(str(path), line, 1))]
        ) from None
    return Source(str(path), text, "json" if path.suffix.lower() == ".json" else "toml")


def parse(source: Source) -> Table:
    if source.syntax == "toml" and (key := _TOO_MANY_DOTS.search(source.text)):
        place = locate_offsets(source, *key.span())
        raise SpecError([Diagnostic("error", "limit", f"the spec {limits.too_deep().message}", None, place)])
    if len(source.text) > limits.LARGE_TEXT and (fault := _outline_fault(source.text)):
        raise refusal(fault.about("the spec"), Origin(source))
    try:
        data = _parse_json(source) if source.syntax == "json" else tomli.loads(source.text)
    except (json.JSONDecodeError, tomli.TOMLDecodeError) as error:
        raise _syntax_error(source, error) from None
    except (RecursionError, ValueError) as error:
        fault = limits.too_deep() if isinstance(error, RecursionError) else limits.too_large()
        raise refusal(fault.about("the spec"), Origin(Source(source.name))) from None
    if not isinstance(data, dict):
        fault = Fault("bad-value", "a spec is one JSON object", 'start with {"input": ..., "layers": [...]}')
        raise refusal(fault, Origin(source))
    table: Table = adopt(data, Origin(source))
    return table


def _outline_fault(text: str) -> Fault | None:
    """A limit that can be seen to be passed without parsing, which takes ten times as long."""
    pieces = re.split(_PROSE, text)
    bare, longest = "".join(pieces[::2]), max(filter(None, pieces[1::2]), key=len, default="")
    # Escapes and CRLF make a string shorter than it is written.
    if len(longest.strip("'\"")) > limits.ELEMENTS and not {"\\", "\n"} & set(longest):
        return limits.too_long()
    if any(int(digits[:20]) >> limits.INTEGER_BITS for digits in re.findall(_LONG_INTEGER, bare)):
        return limits.too_large()
    if re.search(_LONG_WORD, bare):
        return Fault("limit", f"has a number or key of more than {limits.ELEMENTS:,} characters")
    return _bracket_fault(bare.encode().translate(None, _NOT_STRUCTURE).decode())


def _bracket_fault(outline: str) -> Fault | None:
    """Goes by brackets and commas alone."""
    around: list[float] = []
    room = math.inf
    for mark in outline:
        if mark == ",":
            room -= 1
            if room < 0:
                return limits.too_long()
        elif mark in "[{":
            around.append(room)
            room = limits.ELEMENTS if mark == "[" else math.inf
            if len(around) > limits.TREE_DEPTH + 1:
                return limits.too_deep()
        elif around:
            room = around.pop()
    return None


def _parse_json(source: Source) -> Any:
    repeats: list[bool] = []

    def table(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        merged = dict(pairs)
        repeats.append(len(merged) < len(pairs))
        return merged

    data = json.loads(source.text, object_pairs_hook=table)
    span = spans_of(source).repeated if any(repeats) else None
    if span and span.key:
        message = f"the key {source.text[slice(*span.key)]} is written twice"
        place = locate_offsets(source, *span.key)
        raise SpecError([Diagnostic("error", "duplicate-key", message, "keep one of them", place)])
    return data


def _syntax_error(source: Source, error: json.JSONDecodeError | tomli.TOMLDecodeError) -> SpecError:
    # The TOML parser reads CRLF as LF, so its offset is of no use here, but its line and column are.
    lines = source.text.split("\n")
    line = lines[min(error.lineno, len(lines)) - 1].removesuffix("\r")
    place = Location(source.name, error.lineno, error.colno, 1, line)
    if error.msg.startswith(("Cannot overwrite", "Duplicate", "Cannot declare")):
        help = "keep one of them; a key meant for the top level must stand above the first [table]"
        return SpecError(
            [Diagnostic("error", "duplicate-key", f"a key is written twice: {error.msg}", help, place)]
        )
    rest = line[error.colno - 1 :]
    advice = next((advice for start, advice in _MISTYPED.items() if rest.startswith(start)), None)
    if source.syntax == "json" and (rest.lstrip().startswith(("]", "}", "/", "#")) or "comma" in error.msg):
        advice = "JSON allows no comment, and no comma after the last item"
    elif not advice and error.msg == "Invalid value" and rest[:1].isalpha():
        advice = "text stands in quotes"
    elif not advice and error.msg.startswith(("Unclosed", "Expecting ','")):
        advice = "a comma or a closing bracket is missing before this"
    message = f"this is not valid {source.syntax.upper()}: {error.msg}"
    return SpecError([Diagnostic("error", "syntax", message, advice, place)])
