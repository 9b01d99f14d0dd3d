"""`match`: a type, a path or a glob, or a list of them where `!` excludes."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import translate
from typing import Any

from nnspec.catalog.layers import LAYERS
from nnspec.diagnostics import Fault, suggest
from nnspec.graph import Module, Parameter

Label = tuple[str, str]
"""A path and a type. Either may be empty."""

_WILDCARD = re.compile(r"[*?[]")


class _Patterns:
    def __init__(self, texts: list[str]) -> None:
        self.texts = texts
        self._globs = {text: re.compile(translate(text)) for text in texts if _WILDCARD.search(text)}
        self._literals = set(texts) - {""}

    def hits(self, labels: list[Label]) -> list[str]:
        found = [word for label in labels for word in label if word in self._literals]
        for text, glob in self._globs.items():
            found += [text for path, _ in labels if path and glob.match(path)]
        return found


class Matcher:
    """Tests things by their labels. It remembers which patterns ever hit."""

    def __init__(self, written: Any) -> None:
        patterns = [written] if isinstance(written, str) else written
        if not isinstance(patterns, list) or not patterns or not all(isinstance(p, str) for p in patterns):
            raise Fault("bad-value", "needs a type, a path or a glob as match, or a list of them")
        self._texts = [text.removeprefix("!") for text in patterns]
        self._selecting = _Patterns([text for text in patterns if not text.startswith("!")])
        self._excluding = _Patterns([text[1:] for text in patterns if text.startswith("!")])
        self._hit: set[str] = set()
        self.matched = False

    def test(self, labels: Iterable[Label], around: Iterable[Label] = ()) -> bool:
        """The labels `around` a thing can exclude it, but not select it."""
        labels = list(labels)
        selected = self._selecting.hits(labels)
        excluded = self._excluding.hits([*labels, *around]) if self._excluding.texts else []
        self._hit.update(selected, excluded)
        matches = bool(selected or not self._selecting.texts) and not excluded
        self.matched |= matches
        return matches

    @property
    def reads_positions(self) -> bool:
        """Whether it may take one copy of a repeat and leave another."""
        pieces = (piece for text in self._texts for piece in re.split(r"[.*]", text))
        return any(piece.isdigit() or _WILDCARD.search(piece) for piece in pieces)

    @property
    def reads_only_types(self) -> bool:
        """Whether it takes the same layers within a block, wherever that block stands."""
        names_paths = any("." in text or _WILDCARD.search(text) for text in self._texts)
        return not (names_paths or self._excluding.texts)

    def require_hits(self, modules: Mapping[str, Module], what: str) -> None:
        """A misspelled pattern would change the result without a word. A type that is absent may be meant."""
        missed = [text for text in self._texts if text not in self._hit]
        types = {module.type for module in modules.values()} if missed else set()
        for text in missed:
            entry = LAYERS.get(text)
            is_type = text in types or (entry is not None and entry.__name__ == text)
            if not (is_type and self.matched):
                others = [name for name in (*types, *list(modules)[:2000]) if name and name != text]
                raise Fault("no-match", f"matches no {what} with {text!r}", suggest(text, others))
        if not self.matched:
            raise Fault("no-match", f"matches no {what}, since its exclusions leave none")


def joined(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def enclosing(path: str) -> Iterator[str]:
    """The path, then that of each container around it."""
    while path:
        yield path
        path = path.rpartition(".")[0]


def parameter_labels(parameter: Parameter, modules: Mapping[str, Module]) -> list[Label]:
    """A parameter answers to its own path, and to the path and type of all that holds it."""
    labels = [(path, modules[path].type if path in modules else "") for path in enclosing(parameter.path)]
    return [*labels, ("", parameter.weight.holder)] if parameter.weight.holder else labels
