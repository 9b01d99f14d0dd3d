"""Faults as values: what went wrong, where it was written, and how to mend it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

Keys = tuple[str | int, ...]
Severity = Literal["error", "warning"]


class Source(NamedTuple):
    """Where values came from. A dict or a `--set` has a name but no text."""

    name: str
    text: str = ""
    syntax: Literal["toml", "json"] = "toml"


class Origin(NamedTuple):
    """The key path of a value in its source. Its line is found only when a diagnostic needs it."""

    source: Source
    keys: Keys = ()

    def at(self, *keys: str | int) -> Origin:
        return Origin(self.source, self.keys + keys)


class Location(NamedTuple):
    """A span within one line. Lines and columns count from 1."""

    file: str
    line: int | None = None
    column: int | None = None
    width: int = 1
    text: str = ""

    def __str__(self) -> str:
        return self.file if self.line is None else f"{self.file}:{self.line}:{self.column}"


class Fix(NamedTuple):
    """A change that is certainly what the author meant, so `check --fix` may apply it."""

    action: Literal["set", "remove", "rename", "hoist"]
    value: Any = None


class Fault(Exception):
    """What a rule objects to. The validator adds the place and the shapes that led there.

    The message continues the name of its subject: "receives 256, which 3 groups do not divide".
    `key` is the argument at fault, or a path into it; `fix` applies to that key.
    """

    def __init__(
        self, code: str, message: str, help: str | None = None, key: str | Keys = (), fix: Fix | None = None
    ) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.help = help
        self.keys: Keys = (key,) if isinstance(key, str) else key
        self.fix = fix

    def about(self, subject: str) -> Fault:
        """The same fault, with a message that is a whole sentence."""
        return Fault(self.code, f"{subject} {self.message}", self.help, self.keys, self.fix)


class Diagnostic(NamedTuple):
    severity: Severity
    code: str
    message: str
    help: str | None
    location: Location
    layer: str | None = None
    shapes: str | None = None
    call_sites: tuple[Location, ...] = ()
    origin: Origin | None = None
    fix: Fix | None = None

    @property
    def file(self) -> str:
        return self.location.file

    @property
    def line(self) -> int | None:
        return self.location.line

    @property
    def column(self) -> int | None:
        return self.location.column

    def to_json(self) -> dict[str, Any]:
        plain = ("severity", "code", "message", "help", "file", "line", "column", "layer", "shapes")
        sites = [{"file": site.file, "line": site.line, "column": site.column} for site in self.call_sites]
        return {name: getattr(self, name) for name in plain} | {
            "call_sites": sites,
            "fixable": self.fix is not None,
        }

    def __str__(self) -> str:
        margin = " " * max(2, *(len(str(place.line or "")) for place in (self.location, *self.call_sites)))
        lines = [f"{self.severity}[{self.code}]: {self.message}", *_excerpt(self.location, margin, "-->")]
        for site in self.call_sites:
            lines += _excerpt(site, margin, "::: used at")
        notes = (("shapes", self.shapes), ("help", self.help))
        lines += [f"{margin} = {label}: {note}" for label, note in notes if note]
        return "\n".join(printable(line) for line in lines)

    def __repr__(self) -> str:
        return str(self)


_EXCERPT_WIDTH = 160


def _excerpt(place: Location, margin: str, arrow: str) -> list[str]:
    heading = f"{margin}{arrow} {place}"
    if place.line is None or place.column is None:
        return [heading]
    # Minified JSON is one long line, so show a window around the fault.
    start = max(0, place.column - _EXCERPT_WIDTH // 2) if len(place.text) > _EXCERPT_WIDTH else 0
    text = place.text[start : start + _EXCERPT_WIDTH]
    indent = place.column - 1 - start
    carets = " " * indent + "^" * max(1, min(place.width, len(text) - indent))
    return [heading, f"{margin} |", f"{place.line:>{len(margin)}} | {text}", f"{margin} | {carets}"]


def printable(text: str) -> str:
    """Users' text with nothing in it that a terminal would act on."""
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)


class NnspecError(Exception):
    """A user's mistake or a failure of their machine. The command line shows it without a traceback."""


class SpecError(NnspecError):
    def __init__(self, diagnostics: Sequence[Diagnostic]) -> None:
        super().__init__(tuple(diagnostics))
        self.diagnostics = tuple(diagnostics)

    def __str__(self) -> str:
        return "\n\n".join(map(str, self.diagnostics))


class DataError(NnspecError):
    """Data that cannot be read, or that does not fit the model."""


class RunError(NnspecError):
    """A run that cannot start, go on or be opened."""


def closest(word: str, known: Iterable[str]) -> list[str]:
    """The known names that `word` may be a misspelling of, best first; just one where it stands out."""
    from difflib import SequenceMatcher, get_close_matches

    word = word[:100].lower()
    by_lower = {name.lower(): name for name in known}
    matches = get_close_matches(word, by_lower, n=3, cutoff=0.6)
    scores = [SequenceMatcher(None, word, match).ratio() for match in matches]
    return [by_lower[match] for match, score in zip(matches, scores, strict=True) if score > scores[0] - 0.05]


def suggest(word: str, known: Iterable[str]) -> str | None:
    """A help line for an unknown name."""
    names = list(known)
    if matches := closest(word, names):
        return f"did you mean {' or '.join(matches)}?"
    return f"choose from {', '.join(names)}" if 0 < len(names) <= 24 else None
