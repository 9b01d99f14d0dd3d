"""Decides which columns each of the model's needs is read from, and as what type of field."""

from __future__ import annotations

import math

import numpy as np

from nnspec.catalog import data as catalog
from nnspec.catalog.data import NEXT
from nnspec.data.fields import Categories, Classes, Coder, Ids, Images, Job, Masks, Numbers, Text
from nnspec.data.fields.images import image_columns
from nnspec.data.fields.pictures import names_rows, pixel_columns, square_size
from nnspec.data.frame import MISSING_MARKS, Frame
from nnspec.data.log import listing
from nnspec.data.needs import Need
from nnspec.diagnostics import DataError

_USUAL_NAMES = ("image", "text", "label", "mask")
"""What folders call their columns. A spec that names one of them fits a table with other names too."""
_MOST_LEVELS = 1000
_FEW = 20


def match_fields(frame: Frame, job: Job) -> dict[str, Coder]:
    needs = {
        name: need
        for name, need in job.needs.items()
        if name.removesuffix(NEXT) not in job.needs or not name.endswith(NEXT)
    }
    columns = _Matching(frame, job, needs).run()
    coders = {}
    for name, need in needs.items():
        coder = _coder_type(need, job, frame, columns[name])
        if name + NEXT in job.needs and coder not in (Text, Ids):
            raise DataError(
                f"{name}{NEXT} is the next token of a text, but {frame.title} gives {name} no text"
            )
        coders[name] = coder(name, job, {"type": coder.type, "columns": columns[name]})
    return coders


def partner_column(frame: Frame, job: Job, by: str) -> str:
    """The column that `same` or `different` names, directly or through a field."""
    named = job.field(by).columns[:1] or [by]
    if found := frame.find(named[0]) or frame.find_like(named[0]):
        return found
    raise frame.lacks(named[0], "to draw pairs by")


class _Matching:
    def __init__(self, frame: Frame, job: Job, needs: dict[str, Need]) -> None:
        self._frame, self._job, self._needs = frame, job, needs
        self._found: dict[str, list[str]] = {}
        self._set_aside = {self._require(name, "for data.ignore") for name in job.settings.ignore}
        partners = filter(None, (job.field(name).partner_by for name in needs))
        self._set_aside |= {partner_column(frame, job, by) for by in partners}

    def run(self) -> dict[str, list[str]]:
        own = [need for need in self._needs.values() if not self._job.field(need.name).partner_by]
        for need in self._needs.values():
            self._assign(need, self._declared(need))
        for need in own:
            self._assign(need, self._named(need))
        if label := self._frame.find_like("label"):
            self._place_label(label, [need for need in own if not need.is_input])
        for need in own:
            self._assign(need, self._by_kind(need) if need.is_input and need.name not in self._found else [])
        for need in sorted(own, key=lambda need: need.is_input):
            if need.name not in self._found:
                self._found[need.name] = self._rest(need) if need.is_input else self._last_column(need)
        for need in self._needs.values():
            self._assign(need, self._found[own[0].name] if own else [])
        if unused := self._free:
            self._job.log.note(f"{self._frame.title}: no field uses {listing(unused)}")
        return self._found

    def _place_label(self, column: str, targets: list[Need]) -> None:
        """Even a model without a use for labels must not get them among its features."""
        lacking = [need for need in targets if need.name not in self._found]
        if len(lacking) == 1 and column in self._free:
            self._assign(lacking[0], [column])
        elif targets and column in self._free:
            reason = "whose name marks a target; a field that lists it in `column` takes it"
            self._job.log.note(f"{self._frame.title}: left out the column {column}, {reason}")
        self._set_aside.add(column)

    def _assign(self, need: Need, columns: list[str]) -> None:
        if columns:
            self._found.setdefault(need.name, columns)

    @property
    def _free(self) -> list[str]:
        taken = self._set_aside.union(*self._found.values())
        return [name for name in self._frame.columns if name not in taken]

    def _require(self, name: str, purpose: str) -> str:
        if found := self._frame.find(name) or self._frame.find_like(name):
            return found
        raise self._frame.lacks(name, purpose)

    def _declared(self, need: Need) -> list[str]:
        names, frame = self._job.field(need.name).columns, self._frame
        if len(names) == 1 and not frame.find(names[0]):
            if names[0] in (*_USUAL_NAMES, *self._needs) and not frame.find_like(names[0]):
                return self._found.get(names[0], [])
            if frame.kind(frame.columns[0]) == "corpus":
                return []
        purpose = f"for the field {need.name} (--set data.fields.{need.name}.column=NAME names another)"
        return [self._require(name, purpose) for name in names]

    def _named(self, need: Need) -> list[str]:
        found = self._frame.find_like(need.name)
        if need.name in self._found or found not in self._free or found is None:
            return []
        one_of_many = need.is_input and need.dtype.is_floating_point and need.size > 1
        return [] if one_of_many and self._frame.kind(found) in ("number", "text") else [found]

    def _of_kind(self, *kinds: str) -> list[str]:
        return [name for name in self._free if self._frame.kind(name) in kinds]

    def _by_kind(self, need: Need) -> list[str]:
        """For an input that is not simply all the other columns."""
        field, frame = self._job.field(need.name), self._frame
        if isinstance(field, catalog.Number):
            return []
        if isinstance(field, catalog.Image) or (len(need.shape) == 3 and need.dtype.is_floating_point):
            return image_columns(frame, self._free)
        if whole := self._of_kind("corpus", "pictures", "array")[:1] or pixel_columns(frame, self._free):
            return whole
        texts = self._of_kind("text")
        if isinstance(field, catalog.Category):
            return texts
        if isinstance(field, catalog.Text) or (len(texts) != need.size and not need.dtype.is_floating_point):
            is_ids = not isinstance(field, catalog.Text) and len(self._of_kind("number")) == need.size
            return (
                [] if is_ids else sorted(texts, key=lambda name: -sum(map(len, frame.labels(name).names)))[:1]
            )
        return [] if need.dtype.is_floating_point else texts

    def _last_column(self, need: Need) -> list[str]:
        """Beside a column of pictures or of text, the one that is left is the target."""
        inputs_are_found = all(other.name in self._found for other in self._needs.values() if other.is_input)
        free = self._free if len(self._free) == 1 else [name for name in self._free if not names_rows(name)]
        if inputs_are_found and len(free) == 1:
            return free
        frame = self._frame
        if len(frame.columns) == 1 and frame.kind(frame.columns[0]) == "pictures":
            raise DataError(f"{frame.title} has no labels: put the images into a folder for each class")
        if frame.kind(frame.columns[0]) == "corpus":
            raise DataError(
                f'{frame.title} is text without labels; to predict it, set target = "input{NEXT}"'
            )
        advice = f"name the column with --set data.fields.{need.name}.column=NAME"
        raise DataError(f"{frame.lacks(need.name, 'for the loss')}; {advice}")

    def _rest(self, need: Need) -> list[str]:
        columns = self._free if need.dtype.is_floating_point else self._of_kind("number", "array")
        useless = {name: reason for name in columns if (reason := self._uselessness(name))}
        all_numbers = all(self._frame.kind(name) == "number" for name in columns)
        if len(columns) == need.size and all_numbers and not self._job.field(need.name).sets:
            # The model was written for just these.
            useless = {}
        if not (kept := [name for name in columns if name not in useless]):
            advice = f"name one with --set data.fields.{need.name}.column=NAME"
            raise DataError(f"{self._frame.title} has no column left for the input {need.name}; {advice}")
        if useless:
            reasons = listing(f"{name} ({reason})" for name, reason in useless.items())
            self._job.log.note(f"{self._frame.title}: left out the columns {reasons}")
            self._set_aside.update(useless)
        return kept

    def _uselessness(self, column: str) -> str | None:
        frame, kind = self._frame, self._frame.kind(column)
        if kind == "pictures":
            return "pictures"
        if kind == "array" or (kind == "number" and not names_rows(column)):
            return "empty" if frame.is_empty(column) else None
        distinct = len(frame.labels(column).without(MISSING_MARKS).names)
        if distinct == len(frame) and (names_rows(column) or distinct > _FEW):
            return "different in every row"
        too_many = kind == "text" and distinct > min(_MOST_LEVELS, max(_FEW, len(frame) / 2))
        return "too many different texts" if too_many else None


def _coder_type(need: Need, job: Job, frame: Frame, columns: list[str]) -> type[Coder]:
    field, kind = job.field(need.name), frame.kind(columns[0])
    is_float = need.dtype.is_floating_point
    is_target = not need.is_input or need.kind == "class"
    declared: dict[type, type[Coder]] = {
        catalog.Image: Images,
        catalog.Mask: Masks,
        catalog.Text: Text if kind != "array" else Ids,
        catalog.Category: Classes if is_target else Numbers if is_float else Categories,
        catalog.Number: Numbers if is_float else Ids,
    }
    if type(field) in declared:
        return declared[type(field)]
    if kind == "corpus":
        return Text
    if is_target:
        return _target_type(need, job, frame, columns)
    if is_float:
        return Images if kind == "pictures" or _are_images(need, frame, columns) else Numbers
    if kind == "pictures":
        return Masks
    return Ids if kind != "text" else Text if len(columns) == 1 < need.size else Categories


def _are_images(need: Need, frame: Frame, columns: list[str]) -> bool:
    if len(need.shape) == 3 or pixel_columns(frame, columns):
        return True
    if len(columns) > 1 or frame.kind(columns[0]) != "array" or len(need.shape) > 3:
        return False
    rows = frame.array(columns[0])
    is_square = rows.ndim == 2 and rows.shape[1] >= 64 and square_size(rows.shape[1]) is not None
    return rows.dtype == np.uint8 and (rows.ndim in (3, 4) or is_square)


def _target_type(need: Need, job: Job, frame: Frame, columns: list[str]) -> type[Coder]:
    kind = frame.kind(columns[0])
    rows = frame.array(columns[0]) if kind == "array" else None
    is_single = len(columns) == 1 and (rows is None or math.prod(rows.shape[1:]) == 1)
    has_image = any(other.is_input and len(other.shape) == 3 for other in job.needs.values())
    if kind == "pictures" or (has_image and rows is not None and rows.ndim > 2 and len(need.shape) in (2, 3)):
        is_soft = rows is not None and (
            rows.dtype.kind == "f" or rows.shape[1:] == need.shape != (1, *need.shape[1:])
        )
        return Masks if need.kind == "class" or (need.kind == "binary" and not is_soft) else Images
    if need.kind == "sequence":
        return Text if rows is None and is_single else Ids
    if need.kind == "class":
        return Classes if need.size == 1 else Text if kind == "text" and is_single else Ids
    if need.kind == "class_list":
        return Classes if is_single else Ids
    if need.kind == "number" or not is_single:
        return Numbers
    is_soft = kind != "text" and need.size == 1 and _has_fractions(frame, columns)
    return Numbers if is_soft else Classes


def _has_fractions(frame: Frame, columns: list[str]) -> bool:
    return any((np.nan_to_num(piece) % 1).any() for piece in frame.numbers(columns))
