"""Class labels as targets, kept as they were typed."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from nnspec.data.feeds import Feed
from nnspec.data.fields.base import Coder, room
from nnspec.data.frame import MISSING_MARKS, Frame, Labels, Part
from nnspec.data.log import Log, counted, listing, quoted
from nnspec.data.storage import Array, chunk_length, collect
from nnspec.diagnostics import DataError

_TAG_SEPARATOR = re.compile(r"\s*[;|,]\s*")
_SEVERAL = ("binary", "class_list")


def _as_number(name: str) -> float | None:
    try:
        number = float(name.replace(",", "."))
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def in_order(names: Sequence[str]) -> list[str]:
    """Numbers by value, then anything else as torchvision's ImageFolder orders it."""
    return sorted(
        names, key=lambda name: (math.inf if (number := _as_number(name)) is None else number, name)
    )


def positions(names: Sequence[str], known: Sequence[str]) -> Array:
    """Where each name is among the known ones, or -1. Another letter case, or 1.0 for 1, is a last resort."""

    def loose(name: str) -> str | float:
        number = _as_number(name)
        return name.casefold() if number is None else number

    exact = {name: position for position, name in enumerate(known)}
    if all(name in exact for name in names):
        return np.array([exact[name] for name in names], np.int64)
    alike: dict[str | float, int] = {}
    for name, position in exact.items():
        alike[loose(name)] = -1 if loose(name) in alike else position
    return np.array([exact.get(name, alike.get(loose(name), -1)) for name in names], np.int64)


def note_case_twins(column: str, names: Sequence[str], log: Log) -> None:
    """They may be slips, or codes such as m and M."""
    counts = Counter(name.casefold() for name in names)
    if twins := [name for name in in_order(names) if counts[name.casefold()] > 1]:
        log.note(f"{column} has values that differ only in letter case, and are kept apart: {listing(twins)}")


class ClassCoder(Coder):
    """What labels and masks share: names, their ids, and the check against the model's outputs."""

    @property
    def capacity(self) -> int:
        """How many classes the model can tell apart. One output tells two apart."""
        need = self.need
        if need.kind in ("class", "class_list"):
            return need.limit or 0
        return max(2, self._outputs)

    @property
    def _outputs(self) -> int:
        return self.need.size

    def _name_classes(self, found: Sequence[str]) -> int:
        ignored = self.need.ignored
        names = in_order([name for name in found if name != str(ignored)])
        self.state["found"] = len(names)
        numbers = [str(number) for number in range(self.capacity)]
        if set(names) <= set(numbers) and not self.field.sets:
            # Labels that are class numbers already stay so, as they would in a hand-written loop.
            names = numbers
        elif ignored is not None and 0 <= ignored < len(names):
            names.insert(ignored, str(ignored))
        self.state["classes"] = names = self._inherited_order(found) or names
        return (
            1
            if len(names) == 2 and self.need.kind in ("binary", "sign") and self._outputs == 1
            else len(names)
        )

    def _inherited_order(self, found: Sequence[str]) -> list[str] | None:
        """A class that the starting weights know keeps its id. New ones take those of the absent ones."""
        names, found = list(self.inherited.get("classes", ())), in_order(found)
        found = [name for name in found if name != str(self.need.ignored)]
        ids = positions(found, names).tolist()
        taken = {position: name for position, name in zip(ids, found, strict=True) if position >= 0}
        if not taken:
            return None
        new = [name for name in found if name not in taken.values()]
        for position in range(len(names)):
            if position in taken:
                names[position] = taken[position]
            elif new and position != self.need.ignored:
                names[position] = new.pop(0)
        self.job.log.note(f"{self.name}: the classes that the starting weights know keep their ids")
        return names + new

    def check(self) -> None:
        need, names, found = self.need, self.state["classes"], self.state["found"]
        subject = f"{self.state['columns'][0]} has {counted(len(names), 'class')} ({listing(names)})"
        if len(names) > self.capacity:
            if any((_as_number(name) or 0) % 1 for name in names):
                raise DataError(
                    f"{subject}, but {room(need)}; to predict a number, use MSELoss on one output"
                )
            if need.kind != "class" and self._outputs == 1:
                loss = need.term.name if need.term else "the loss"
                raise DataError(f"{subject}, but {loss} on one output takes two; use CrossEntropyLoss")
            if need.limit is None:
                raise self.mismatch(f"{subject}, but the model has {self._outputs} outputs", (len(names),))
            raise self.mismatch(f"{subject}, but {room(need)}", len(names))
        if len(names) < 2 and need.kind != "class":
            raise DataError(f"{subject} in the training part, but needs two")
        if len(names) < self.capacity and need.limit:
            self.job.log.note(f"{subject}, but {room(need)}{self.job.remedy(need, len(names))}")
        elif found < len(names) - (need.ignored in range(len(names))):
            self.job.log.note(f"the training part has only {found} of the model's {len(names)} classes")

    def _ids(self, names: Sequence[str]) -> tuple[Array, list[int]]:
        """The id of each name, and which names are unknown."""
        ids = positions(names, self.state["classes"])
        if self.state.get("numbered") and (ids < 0).all():
            ids = positions(names, [str(number) for number in range(len(self.state["classes"]))])
        unknown = [code for code in np.flatnonzero(ids < 0).tolist() if names[code] != str(self.need.ignored)]
        return np.where(ids < 0, self.need.ignored or 0, ids), unknown

    def _unknown(self, place: str, name: str) -> DataError:
        known = listing(self.state["classes"])
        return DataError(f"{place}: the class {quoted(name)} is not in the training data, which has {known}")


class Classes(ClassCoder):
    """One label for each sample, or several in one cell where the loss takes several."""

    type = "classes"

    def labels(self, frame: Frame) -> Labels:
        column, *others = self.columns(frame)
        if others:
            raise DataError(
                f"the field {self.name} is one label, but has the columns {column}, {listing(others)}"
            )
        if frame.kind(column) == "array" and math.prod(frame.array(column).shape[1:]) > 1:
            return self._from_one_hot(frame, column)
        labels = frame.labels(column)
        # Among numbers NA is a gap. Among names it may well be North America.
        numeric = all(_as_number(name) is not None or name.lower() in MISSING_MARKS for name in labels.names)
        has_number = any(_as_number(name) is not None for name in labels.names)
        return labels.without(MISSING_MARKS) if numeric and has_number and not labels.numbered else labels

    def _from_one_hot(self, frame: Frame, column: str) -> Labels:
        rows = frame.array(column)[:]
        if rows.ndim != 2 or not (((rows == 1).sum(1) == 1) & ((rows != 0).sum(1) == 1)).all():
            shape = list(rows.shape[1:])
            raise DataError(
                f"{frame.title}: {column} is {shape} a sample, but the loss needs one class for each"
            )
        return Labels([str(number) for number in range(rows.shape[1])], rows.argmax(1), numbered=True)

    def tags(self, name: str) -> list[str]:
        several = self.need.kind in _SEVERAL and self.need.size > 1
        return [tag for tag in dict.fromkeys(_TAG_SEPARATOR.split(name)) if tag] if several else [name]

    @property
    def is_exclusive(self) -> bool:
        """No training sample has more than one label."""
        return not self.state.get("several")

    def missing(self, frame: Frame) -> Array:
        return self.labels(frame).codes < 0

    def learn(self, part: Part) -> int:
        labels = self.labels(part.frame)
        tags = [self.tags(name) for name in labels.seen(part.rows)]
        found = list(dict.fromkeys(tag for own in tags for tag in own))
        self.state["several"] = any(len(own) > 1 for own in tags)
        if labels.numbered:
            names = self._inherited_order(labels.names) or list(labels.names)
            self.state |= {"classes": names, "found": len(found), "numbered": names == list(labels.names)}
            return len(names)
        note_case_twins(self.name, found, self.job.log)
        return self._name_classes(found)

    def encode(self, frame: Frame) -> Mapping[str, Feed]:
        labels, need = self.labels(frame), self.need
        tags = [self.tags(name) for name in labels.names]
        every = [tag for own in tags for tag in own]
        owners = np.array([code for code, own in enumerate(tags) for _ in own], np.int64)
        ids, unknown = self._ids(every)
        for position in unknown:
            if (rows := labels.codes == owners[position]).any():
                raise self._unknown(frame.where(int(rows.argmax())), every[position])
        # The last row of the table is for samples without a label.
        table = self._table(len(tags) + 1, owners, ids).reshape(-1, *need.shape)
        length = chunk_length(table[0].nbytes)
        pieces = (table[labels.codes[start : start + length]] for start in range(0, len(frame), length))
        return {self.name: Feed(collect(pieces, len(frame)), need.dtype)}

    def _table(self, count: int, owners: Array, ids: Array) -> Array:
        """What each distinct label is delivered as."""
        kind, size = self.need.kind, self.need.size
        if kind == "class_list":
            table = np.full((count, size), -1)
            table[owners, np.arange(len(ids)) - np.searchsorted(owners, owners)] = ids
            return table
        table = np.zeros((count, size), np.int64 if kind == "class" else np.float32)
        if size == 1:
            table[owners, 0] = ids
        else:
            table[owners, ids] = 1
        return 2 * table - 1 if kind == "sign" else table

    def show(self, value: Tensor) -> Any:
        names, value = self.state["classes"], value.reshape(-1)
        if value.is_floating_point() and len(value) > 1:
            ids = [int(position) for position in value.argsort(descending=True) if value[position] > 0]
        else:
            ids = [int(number > 0.5) if value.is_floating_point() else number for number in value.tolist()]
        return " + ".join(names[position] for position in ids if 0 <= position < len(names))
