"""Integer fields: categories as ids for an Embedding, and ids that the data holds ready."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from nnspec.catalog.data import NEXT
from nnspec.data.feeds import Feed
from nnspec.data.fields.base import Coder, room
from nnspec.data.fields.classes import in_order, note_case_twins, positions
from nnspec.data.frame import MISSING_MARKS, PADDING, Frame, Labels, Part
from nnspec.data.log import Log, listing, quoted
from nnspec.data.needs import Need
from nnspec.data.storage import Array, chunks, collect
from nnspec.diagnostics import DataError


def learn_levels(part: Part, column: str, log: Log) -> list[str]:
    levels = in_order(part.frame.labels(column).without(MISSING_MARKS).seen(part.rows))
    note_case_twins(column, levels, log)
    return levels


def level_positions(labels: Labels, levels: Sequence[str], column: str, log: Log) -> Array:
    """Each row's position among the levels; -1 where its value is missing or new."""
    labels = labels.without(MISSING_MARKS)
    found = positions(labels.names, levels)
    if new := [quoted(name) for name, position in zip(labels.names, found, strict=True) if position < 0]:
        log.note(
            f"{column} has values that training does not, and they count as missing: {listing(new, most=4)}"
        )
    by_row: Array = np.append(found, -1)[labels.codes]
    return by_row


def require_ctc_fit(
    targets: Array, need: Need, frame: Frame, first_row: int, lengths: Sequence[int] = ()
) -> None:
    """CTC needs a step for each label, and a blank one between two that are the same.

    `lengths` are those of the whole targets, where `targets` holds only their beginnings.
    """
    real = targets != PADDING
    symbols = np.array(lengths) if lengths else real.sum(1)
    steps = symbols + ((targets[:, 1:] == targets[:, :-1]) & real[:, 1:]).sum(1)
    if (steps > need.shape[-1]).any():
        row = int(np.argmax(steps > need.shape[-1]))
        problem = f"{need.name} has {symbols[row]} symbols and needs {steps[row]} steps"
        advice = "widen the input, or pool less along it"
        raise DataError(
            f"{frame.where(first_row + row)}: {problem}, but the model gives {need.shape[-1]}; {advice}"
        )


def padding_of(need: Need) -> int:
    if need.kind == "class_list":
        return -1
    return 0 if need.is_input or need.ignored is None else need.ignored


def with_width(ids: Array, width: int) -> Array:
    return np.pad(ids[:, :width], ((0, 0), (0, max(0, width - ids.shape[1]))), constant_values=PADDING)


class Categories(Coder):
    """The columns share one range of ids, so one Embedding serves them all. 0 is a missing or new value."""

    type = "categories"

    def learn(self, part: Part) -> int:
        self.state["levels"] = (
            self.inherited["levels"]
            if self.inherit_columns(part.frame)
            else [learn_levels(part, column, self.job.log) for column in self.columns(part.frame)]
        )
        return self._count

    @property
    def _count(self) -> int:
        return 1 + sum(map(len, self.state["levels"]))

    def check(self) -> None:
        columns = listing(self.state["columns"])
        self.fitted_shape([len(self.state["columns"])], f"the data ({columns})")
        if self.need.limit is not None and self._count > self.need.limit:
            problem = f"the values of {columns} need {self._count} ids with padding, but {room(self.need)}"
            raise self.mismatch(problem, self._count)

    def encode(self, frame: Frame) -> Mapping[str, Feed]:
        ids, first = [], 1
        for column, levels in zip(self.columns(frame), self.state["levels"], strict=True):
            found = level_positions(frame.labels(column), levels, column, self.job.log)
            ids.append(np.where(found < 0, 0, found + first))
            first += len(levels)
        shape = self.fitted_shape([len(ids)], frame.title)
        return {self.name: Feed(np.stack(ids, 1).reshape(-1, *shape), self.need.dtype)}

    def _elsewhere(self, frame: Frame) -> list[str]:
        return super()._elsewhere(frame) if len(self.state["columns"]) == 1 else []

    def columns(self, frame: Frame) -> list[str]:
        found = super().columns(frame)
        if len(found) != len(self.state["columns"]):
            raise DataError(
                f"{self.name} needs the columns {listing(self.state['columns'])}, each by its name"
            )
        return found

    def show(self, value: Tensor) -> Any:
        names = ["?", *(level for levels in self.state["levels"] for level in levels)]
        return ", ".join(names[position] for position in value.reshape(-1).tolist())


class Ids(Coder):
    """Whole numbers that reach the model as they are, once they are known to be within its range."""

    type = "ids"

    def _pieces(self, frame: Frame) -> Iterator[Array]:
        columns, start = self.columns(frame), 0
        is_array = frame.kind(columns[0]) == "array" and len(columns) == 1
        for piece in chunks(frame.array(columns[0])) if is_array else frame.numbers(columns):
            if piece.dtype.kind == "f":
                gaps = np.isnan(piece)
                wrong = ~gaps & ((piece != np.round(piece)) | (np.abs(piece) >= 2**62))
                self._refuse(frame, start, piece, wrong, "which is no whole number")
                piece = np.where(gaps, PADDING, np.nan_to_num(piece).astype(np.int64))
            yield piece.astype(np.int64, copy=False)
            start += len(piece)

    def _refuse(self, frame: Frame, start: int, piece: Array, wrong: Array, reason: str) -> None:
        if wrong.any():
            place = tuple(np.argwhere(wrong)[0])
            raise DataError(f"{frame.where(start + int(place[0]))}: {self.name} has {piece[place]}, {reason}")

    def _real(self, piece: Array, need: Need) -> Array:
        """Leaves out what only pads."""
        real: Array = piece != PADDING
        if need.kind in ("sequence", "class_list"):
            real &= piece >= 0
        return real if need.is_input or need.ignored is None else real & (piece != need.ignored)

    def learn(self, part: Part) -> int:
        if not self.field.sets:
            return 0
        highest = [
            np.where(self._real(piece, self.need), piece, 0).reshape(len(piece), -1).max(1)
            for piece in self._pieces(part.frame)
        ]
        return int(np.concatenate(highest)[part.rows].max()) + 1

    def encode(self, frame: Frame) -> Mapping[str, Feed]:
        following = self.job.needs.get(self.name + NEXT)
        needs = [self.need, following] if following and not self.job.predicting else [self.need]
        for need in needs:
            self._require_range(frame, need)
        return {need.name: Feed(collect(self._fitted(frame, need), len(frame)), need.dtype) for need in needs}

    def _require_range(self, frame: Frame, need: Need) -> None:
        if need.limit is None:
            return
        start, highest, row = 0, -1, 0
        for piece in self._pieces(frame):
            ids = np.where(self._real(piece, need), piece, 0)
            self._refuse(frame, start, piece, ids < 0, "but ids start at 0")
            if ids.max(initial=0) > highest:
                highest, row = int(ids.max()), start + int(ids.argmax()) // ids[0].size
            start += len(piece)
        if highest >= need.limit:
            problem = (
                f"{self.name} has the id {highest}, which needs a size of {highest + 1}, but {room(need)}"
            )
            raise self.mismatch(f"{frame.where(row)}: {problem}", highest + 1, need)

    def _fitted(self, frame: Frame, need: Need) -> Iterator[Array]:
        start, is_shifted = 0, self.name + NEXT in self.job.needs
        for piece in self._pieces(frame):
            rows = piece.reshape(len(piece), -1)
            if need.kind in ("sequence", "class_list"):
                real = self._real(rows, need)
                self._refuse(
                    frame, start, rows[:, :-1], ~real[:, :-1] & real[:, 1:], "which pads, before a label"
                )
                rows = np.where(real, rows, PADDING)
                if need.kind == "sequence":
                    require_ctc_fit(rows, need, frame, start)
                piece = with_width(rows, need.shape[-1])
            elif is_shifted and rows.shape[1] <= self.need.size + 1:
                piece = with_width(rows[:, 1:] if need is not self.need else rows, self.need.size)
            elif len(need.shape) == 1 and rows.shape[1] < need.size and (rows == PADDING).any():
                piece = with_width(rows, need.size)
            shape = self.fitted_shape(piece.shape[1:], frame.title)
            yield np.where(piece == PADDING, padding_of(need), piece).reshape(-1, *shape)
            start += len(piece)

    def show(self, value: Tensor) -> Any:
        return value.tolist() if value.numel() <= 32 else None
