"""Numbers from columns or arrays. Columns of text among them become one-hot."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nnspec.catalog.data import Number
from nnspec.data.feeds import Feed
from nnspec.data.fields.base import Coder, Job
from nnspec.data.fields.ids import learn_levels, level_positions
from nnspec.data.frame import Frame, Part, canonical
from nnspec.data.log import counted, listing
from nnspec.data.needs import UNBOUNDED, Need
from nnspec.data.storage import Array, chunk_length, chunks, collect
from nnspec.diagnostics import DataError

_LARGEST = float(np.finfo(np.float32).max)
_SLACK = 1e-6
_STATISTICS = ("fill", "mean", "std")


class Moments:
    """Mean, spread and extremes of each column, merged chunk by chunk. NaN counts for nothing."""

    def __init__(self, width: int) -> None:
        self.count, self.mean, self._squares = np.zeros(width), np.zeros(width), np.zeros(width)
        self.low, self.high = np.full(width, np.inf), np.full(width, -np.inf)

    def add(self, values: Array) -> None:
        count = (~np.isnan(values)).sum(0)
        mean = np.nansum(values, 0) / np.maximum(count, 1)
        gap, share = mean - self.mean, count / np.maximum(self.count + count, 1)
        self._squares += np.nansum((values - mean) ** 2, 0) + gap**2 * self.count * share
        self.mean += gap * share
        self.count += count
        self.low = np.fmin(self.low, np.fmin.reduce(values, 0, initial=np.inf))
        self.high = np.fmax(self.high, np.fmax.reduce(values, 0, initial=-np.inf))

    @property
    def std(self) -> Array:
        """1 for a column that never varies."""
        return np.where(self.low < self.high, np.sqrt(self._squares / np.maximum(self.count, 1)), 1.0)


def given_statistics(job: Job, need: Need, width: int, unit: str) -> tuple[Array, Array] | None:
    """The mean and the deviation that the spec states, for each of `width` channels or features."""
    given = job.settings.normalize
    if not isinstance(given, dict):
        return None
    mean, std = np.atleast_1d(given["mean"]), np.atleast_1d(given["std"])
    for key, values in (("mean", mean), ("std", std)):
        if len(values) not in (1, width):
            problem = f"data.normalize has {len(values)} numbers in {key}"
            raise DataError(f"{problem}, but {need.name} has {counted(width, unit)}")
    return np.broadcast_to(mean, width).astype(float), np.broadcast_to(std, width).astype(float)


def out_of_bounds(need: Need, subject: str, normalized: bool) -> DataError:
    low, high = need.bounds
    reach = f"from {low:g} up" if high == math.inf else f"within {low:g}..{high:g}"
    loss = need.term.name if need.term else "the loss"
    if normalized:
        advice = "use --set data.normalize=false"
    else:
        advice = (
            "scale the data, or choose another loss" if need.keeps_units else "remove the last activation"
        )
    side = f"{loss} needs targets" if need.keeps_units else "the model's last layer only gives values"
    return DataError(f"{subject}, but {side} {reach}; {advice}")


class Numbers(Coder):
    """Its state has the `shape` of a sample, and a `fill`, `mean` and `std` for each place on one `axis`."""

    type = "numbers"

    def learn(self, part: Part) -> int:
        inherited = self.inherited if self.inherit_columns(part.frame) else {}
        frame, columns, need = part.frame, self.columns(part.frame), self.need
        levels = inherited.get("levels") or [
            learn_levels(part, name, self.job.log) if self._is_category(frame, name) else None
            for name in columns
        ]
        if one_hot := [f"{name} ({len(own)})" for name, own in zip(columns, levels, strict=True) if own]:
            self.job.log.note(f"{self.name} has one feature for each value of {listing(one_hot)}")
        self.state |= {"levels": levels, "is_array": self._is_array(frame)}
        if units := self._units(frame):
            self.state["units"] = units
        shape = self._found_shape(frame)
        if len(shape) == 1 and need.channels_first and shape[0] == need.size and not one_hot:
            shape = need.shape
        axis = 0 if need.channels_first or len(shape) > 2 else len(shape) - 1
        self.state |= {"shape": list(shape), "axis": axis}
        moments, chosen, start = Moments(shape[axis]), np.zeros(len(frame), bool), 0
        chosen[part.rows] = True
        for rows in self._rows(frame):
            values = self._features_last(rows, shape)[chosen[start : start + len(rows)]]
            moments.add(values.reshape(-1, shape[axis]))
            start += len(rows)
        mean, std = self._scaling(moments)
        self.state |= {"fill": moments.mean.tolist(), "mean": mean.tolist(), "std": std.tolist()}
        if inherited and self.job.settings.normalize is None and np.size(inherited["fill"]) == shape[axis]:
            # An export holds one number where all features agree.
            self.state |= {key: np.resize(inherited[key], shape[axis]).tolist() for key in _STATISTICS}
        return shape[axis]

    def _is_category(self, frame: Frame, column: str) -> bool:
        declared = self.field.type == "Category" or column in map(frame.find, self._listed_categories)
        return declared or (self.need.is_input and frame.kind(column) == "text")

    @property
    def _listed_categories(self) -> Sequence[str]:
        return self.field.categories if isinstance(self.field, Number) else ()

    def _is_array(self, frame: Frame) -> bool:
        columns = self.columns(frame)
        return len(columns) == 1 and frame.kind(columns[0]) == "array"

    def _levels(self, frame: Frame) -> dict[str, list[str] | None]:
        """Each column with its values, if it is one-hot."""
        columns, levels = self.columns(frame), self.state.get("levels", ())
        return (
            dict(zip(columns, levels, strict=True)) if len(columns) == len(levels) else dict.fromkeys(columns)
        )

    def _units(self, frame: Frame) -> dict[str, str]:
        numeric = (name for name, own in self._levels(frame).items() if own is None)
        return {canonical(name): unit for name in numeric if (unit := frame.unit(name))}

    def _widths(self, frame: Frame) -> list[int]:
        def width(name: str) -> int:
            return math.prod(frame.array(name).shape[1:]) if frame.kind(name) == "array" else 1

        return [width(name) if own is None else len(own) for name, own in self._levels(frame).items()]

    def _found_shape(self, frame: Frame) -> tuple[int, ...]:
        return (
            frame.array(self.columns(frame)[0]).shape[1:]
            if self._is_array(frame)
            else (sum(self._widths(frame)),)
        )

    def _features_last(self, rows: Array, shape: Sequence[int]) -> Array:
        return np.moveaxis(rows.reshape(-1, *shape), 1 + self.state["axis"], -1)

    def _scaling(self, moments: Moments) -> tuple[Array, Array]:
        need, width, levels = self.need, len(moments.mean), self.state["levels"]
        has_images = any(coder.type == "image" for coder in self.job.coders.values())
        if need.is_input and not has_images and (given := given_statistics(self.job, need, width, "feature")):
            return given
        if self.job.settings.normalize is False or need.keeps_units or need.bounds[1] < math.inf:
            return np.zeros(width), np.ones(width)
        # A model whose output is never negative could not reach a centred target.
        mean, std = moments.mean * (need.bounds == UNBOUNDED), moments.std
        one_hot = [own is not None for own in levels for _ in ([0] if own is None else own)]
        return (
            (np.where(one_hot, 0, mean), np.where(one_hot, 1, std)) if len(one_hot) == width else (mean, std)
        )

    def check(self) -> None:
        self.fitted_shape(self.state["shape"], f"the data ({listing(self.state['columns'], most=12)})")

    def _elsewhere(self, frame: Frame) -> list[str]:
        """An array may stand for columns, and columns for an array, if there are as many numbers."""
        single = len(self.state["columns"]) == 1
        if found := [name for name in super()._elsewhere(frame) if single or frame.kind(name) == "array"]:
            return found
        found = [name for name in frame.columns if name != frame.find_like("label")]
        fits = self.state.get("is_array") and self.need.is_input and len(found) == self.need.size
        return found if fits else []

    def _rows(self, frame: Frame) -> Iterator[Array]:
        """Chunks of [rows, features], with NaN for what is missing."""
        levels, widths = self._levels(frame), self._widths(frame)
        numeric = [name for name, own in levels.items() if own is None]
        owners = np.repeat(list(levels), widths)
        plain = np.isin(owners, numeric)
        ones = [
            (first, level_positions(frame.labels(name), own, name, self.job.log))
            for (name, own), first in zip(levels.items(), np.cumsum([0, *widths]), strict=False)
            if own is not None
        ]
        start, length = 0, chunk_length(8 * len(owners))
        for numbers in frame.numbers(numeric) if numeric else [np.empty((len(frame), 0))]:
            for piece in chunks(numbers, length):
                rows = np.zeros((len(piece), len(owners)))
                rows[:, plain] = piece
                for first, found in ones:
                    known = np.flatnonzero(found[start : start + len(rows)] >= 0)
                    rows[known, first + found[start + known]] = 1
                if (wrong := np.abs(rows) > _LARGEST).any():
                    row, place = np.argwhere(wrong)[0].tolist()
                    problem = f"{owners[place]} is {rows[row, place]:g}, which is too large to train on"
                    raise DataError(f"{frame.where(start + row)}: {problem}")
                yield rows
                start += len(rows)

    def missing(self, frame: Frame) -> Array:
        return np.concatenate([np.isnan(rows).any(1) for rows in self._rows(frame)])

    def encode(self, frame: Frame) -> Mapping[str, Feed]:
        for column, unit in self._units(frame).items():
            if (learned := self.state.get("units", {}).get(column, unit)).casefold() != unit.casefold():
                raise DataError(f"{frame.title}: {column} is in {unit}, but was in {learned} in training")
        return {self.name: Feed(collect(self._scaled(frame), len(frame)), self.need.dtype)}

    def _scaled(self, frame: Frame) -> Iterator[Array]:
        need, start, gaps = self.need, 0, 0
        fill, mean, std = (np.array(self.state[key]) for key in _STATISTICS)
        shape = self.fitted_shape(self._found_shape(frame), frame.title)
        for rows in self._rows(frame):
            values = self._features_last(rows, self._read_as(shape))
            absent = np.isnan(values)
            gaps += int(absent.sum())
            if need.term:
                self._require_bounds(frame, start, values, (values - mean) / std)
            values[...] = (np.where(absent, fill, values) - mean) / std
            yield rows.reshape(-1, *shape).astype(np.float64 if need.dtype is torch.float64 else np.float32)
            start += len(rows)
        if gaps and need.is_input:
            self.job.log.note(
                f"{frame.title}: filled {counted(gaps, 'missing number')} with the training mean"
            )

    def _read_as(self, shape: Sequence[int]) -> Sequence[int]:
        """The shape that the statistics were learned in, unless a named axis now has another size."""
        learned: list[int] = self.state["shape"]
        if math.prod(shape) == math.prod(learned):
            return learned
        if len(shape) != len(learned) or len(self.state["mean"]) not in (1, shape[self.state["axis"]]):
            raise DataError(
                f"{self.name} has the shape {list(shape)} here, but {learned} in the training data"
            )
        return shape

    def _require_bounds(self, frame: Frame, start: int, values: Array, scaled: Array) -> None:
        need, (low, high) = self.need, self.need.bounds
        wrong = (scaled < low - _SLACK) | (scaled > high + _SLACK)
        if need.kind == "sign":
            wrong = np.abs(np.abs(values) - 1) > 0
        if wrong.any():
            place = tuple(np.argwhere(wrong)[0])
            subject = f"{frame.where(start + int(place[0]))}: {self.name} is {values[place]:g}"
            if need.kind == "sign":
                raise DataError(f"{subject}, but the loss needs 1 or -1")
            raise out_of_bounds(need, subject, normalized=low <= values[place] <= high)

    @property
    def classes(self) -> list[str] | None:
        """Where each number stands for a class, its column names it."""
        need, columns = self.need, self.state["columns"]
        if need.kind not in ("binary", "distribution") or need.is_input or len(need.shape) > 1:
            return None
        return list(columns) if len(columns) == need.size > 1 else list(map(str, range(max(2, need.size))))

    def to_units(self, values: Tensor) -> Tensor:
        mean, std = self.scaling_on(values.device)
        axis, shape = 1 + self.state["axis"], self._read_as(values.shape[1:])
        features = values.reshape(-1, *shape).movedim(axis, -1)
        return (features * std + mean).movedim(-1, axis).reshape(values.shape)

    def show(self, value: Tensor) -> Any:
        numbers = self.to_units(value[None]).reshape(-1).tolist()
        return ", ".join(f"{round(number, 5):.5g}" for number in numbers) if len(numbers) <= 32 else None
