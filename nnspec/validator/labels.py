"""The paths and types by which edits know a layer: those that it has as written, whatever other edits do."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from nnspec.graph import Module
from nnspec.spec import Table, limits
from nnspec.spec.expressions import names_used
from nnspec.validator.context import Context
from nnspec.validator.matching import Label, enclosing, joined
from nnspec.validator.repeats import is_numbered

_NO_POSITION = "+"
"""Stands in the path of an unnamed layer that only an edit put in."""


class Labels:
    """Remembers, by its path in the model, what each placed layer answers to."""

    def __init__(self, context: Context, spelled: Callable[[str], str]) -> None:
        self.context = context
        self.spelled = spelled
        self.placed: dict[str, tuple[Label, Label]] = {}
        """Each layer's label with the name and type that edits gave it, and then as written."""
        self.is_written_in: dict[str, bool] = {}
        """For each named layer, whether it is there before any edit."""
        self.is_repeat: dict[str, bool] = {}
        """By path, for StoredSiblings alone."""

    def translate(self, labels: Iterable[Label]) -> Iterator[Label]:
        """From the model's paths to those that edits use."""
        for path, type in labels:
            holder = next((outer for outer in enclosing(path) if outer in self.placed), None)
            if holder is None:
                yield path, type
            elif holder == path:
                yield from ((self.placed[path][0][0], type), self.placed[path][1])
            else:
                yield from ((known + path.removeprefix(holder), type) for known, _ in self.placed[holder])


class Siblings:
    """Labels the layers of one container, in order."""

    def __init__(self, labels: Labels, container: str) -> None:
        self._labels = labels
        self._context = labels.context
        self.around = [label for path in enclosing(container) for label in labels.placed[path]]
        self._path = self.around[0][0] if self.around else ""
        self._position = 0
        """That of the next layer, in the list as written."""

    def read(self, written: Table) -> Label:
        """The label of the next layer. An unnamed one that is left out has no path."""
        is_there, name = self._is_there(written), self._settled(written, "name")
        if isinstance(name, str | int):
            path = joined(self._path, str(name))
            self._labels.is_written_in[path] = is_there or self._labels.is_written_in.get(path, False)
        else:
            path = joined(self._path, str(self._position)) if is_there else ""
        if is_there and not is_numbered(written):
            self._position += 1
        return path, self._type(written)

    def note(self, path: str, edited: Table, written: Label) -> None:
        """The layer is placed at this path of the model."""
        if "name" in edited:
            known = joined(self._path, path.rpartition(".")[2])
        else:
            known = written[0] or joined(self._path, _NO_POSITION)
        self._labels.placed[path] = (known, self._type(edited)), written

    def note_edit(self, written: Table, edited: Table, label: Label) -> None:
        """A copy has had its edits, which moves no position."""

    @contextmanager
    def expanding(self, written: Table, edited: Table, label: Label) -> Iterator[None]:
        """Numbered copies keep the positions that they had, whatever an edit makes of their repeat."""
        count = self._context.attempt(written.get("repeat"))
        has_copies = type(count) is int and is_numbered(written) and self._is_there(written)
        after = self._position + (count if has_copies else 0)
        yield
        if any(edited.get(key) is not written.get(key) for key in ("name", "repeat")):
            self._position = after

    def _type(self, table: Table) -> str:
        name = self._settled(table, "type")
        return self._labels.spelled(name) if isinstance(name, str) else ""

    def _settled(self, table: Table, key: str) -> Any:
        waits_for_copy = "repeat" in table and "i" in names_used(table.get(key))
        return table.get(key) if waits_for_copy else self._context.attempt(table.get(key))

    def _is_there(self, written: Table) -> bool:
        context, scope = self._context, self._context.scope
        count = context.attempt(written.get("repeat", 1))
        if count == 0 or not self._has_its_owner(written):
            return False
        condition = written.get("if", True)
        if "repeat" in written and type(count) is int and "i" in names_used(condition):
            copies = (scope.for_copy(index, scope.prev) for index in range(min(count, limits.REPEAT)))
            return any(context.attempt(condition, copy) for copy in copies)
        return bool(context.attempt(condition))

    def _has_its_owner(self, written: Table) -> bool:
        name = self._settled(written, "reuse")
        if not isinstance(name, str):
            return True
        for container in (*enclosing(self._path), ""):
            if (path := joined(container, name)) in self._labels.is_written_in:
                return self._labels.is_written_in[path]
        return not self._context.scope.is_left_out(name)


class StoredSiblings(Siblings):
    """As version 0.1.0 labelled them: below the edited model's path, and with no repeat around them."""

    def __init__(self, labels: Labels, container: str, children: list[Module]) -> None:
        super().__init__(labels, container)
        self._path, self._children, self._removed = container, children, 0
        outer = (path for path in enclosing(container) if not labels.is_repeat[path])
        self.around = [(path, labels.placed[path][0][1]) for path in outer]

    def read(self, written: Table) -> Label:
        name = self._settled(written, "name")
        if not isinstance(name, str):
            is_there = "if" not in written or self._settled(written, "if")
            takes_position = is_there and self._settled(written, "repeat") != 0
            name = str(len(self._children) + self._removed) if takes_position else ""
        return name and joined(self._path, name), self._type(written)

    def note(self, path: str, edited: Table, written: Label) -> None:
        super().note(path, edited, written)
        self._labels.is_repeat[path] = "repeat" in edited

    def note_edit(self, written: Table, edited: Table, label: Label) -> None:
        def is_there(table: Table) -> bool:
            attempt = self._context.attempt
            return bool(attempt(table.get("if", True))) and attempt(table.get("repeat")) != 0

        if label[0] and not is_numbered(edited) and is_there(written) and not is_there(edited):
            self._removed += 1

    @contextmanager
    def expanding(self, written: Table, edited: Table, label: Label) -> Iterator[None]:
        present = len(self._children)
        yield
        if len(self._children) == present:
            self.note_edit(written, edited, label)
