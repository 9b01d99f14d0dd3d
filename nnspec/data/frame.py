"""What every source is read into: named columns of samples, in a training part and perhaps others."""

from __future__ import annotations

import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from nnspec.data.log import listing, quoted
from nnspec.data.storage import Array, Rows, chunk_length, chunks
from nnspec.diagnostics import DataError, closest

Kind = Literal["number", "text", "pictures", "array", "corpus"]
"""One number, text or picture file for each sample; an array for each; or one long text without samples."""

PICTURE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff"),
    *(".webp", ".avif", ".ppm", ".pgm", ".pbm", ".pnm"),
)
MISSING_MARKS = ("", "na", "n/a", "#n/a", "nan", "<na>", "null", "?", "-", "\u2013", "\u2014", ".")
"""How people and programs write a missing value, in lower case."""
PADDING = np.iinfo(np.int64).min
"""Fills up sequences of ids that came in different lengths."""

_PART_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_SYNONYMS = (
    ("input", "image", "text", "x", "inputs", "images", "features", "data"),
    ("label", "mask", "y", "labels", "masks", "target", "targets", "class"),
)


def part_name(word: str) -> str | None:
    return _PART_NAMES.get(word.strip().lower())


def canonical(name: str) -> str:
    """A name without the differences that people do not mean: letter case, spacing and accents' encoding."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", name).strip().casefold())


def number_text(value: Any) -> str:
    """A value of an array as a label: 3.0 is "3", and NaN and None are missing."""
    if value is None or (isinstance(value, float | np.floating) and np.isnan(value)):
        return ""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


class Labels(NamedTuple):
    """A column as names: each sample's position in `names`, or -1 where it is empty."""

    names: Sequence[str]
    codes: Array
    numbered: bool = False
    """The positions are the data set's own class numbers."""

    @classmethod
    def of(cls, texts: Sequence[str], codes: Array | None = None) -> Labels:
        """From each sample's text, or from distinct texts and each sample's position among them."""
        positions: dict[str, int] = {"": -1}
        tidy = (unicodedata.normalize("NFC", text).replace("\xa0", " ").strip() for text in texts)
        own = np.fromiter((positions.setdefault(text, len(positions) - 1) for text in tidy), np.int64)
        return cls(list(positions)[1:], own if codes is None else own[codes])

    def without(self, marks: Sequence[str]) -> Labels:
        return Labels.of([*("" if name.lower() in marks else name for name in self.names), ""], self.codes)

    def seen(self, rows: Array) -> list[str]:
        return [self.names[code] for code in np.unique(self.codes[rows]) if code >= 0]


class Frame(ABC):
    """Columns of equal length."""

    title: str
    columns: Sequence[str]
    redraw: Callable[[Array, Array], Frame] | None = None
    """For a source that augments its own samples: reads these rows again, each under its seed."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def kind(self, column: str) -> Kind: ...

    @abstractmethod
    def labels(self, column: str) -> Labels: ...

    @abstractmethod
    def array(self, column: str) -> Rows: ...

    @abstractmethod
    def pictures(self, column: str) -> Sequence[Any]:
        """Paths, encoded bytes, Pillow images or arrays."""

    @abstractmethod
    def numbers(self, columns: Sequence[str]) -> Iterator[Array]:
        """All rows in order, in chunks of float64 [rows, columns], with NaN for a missing number."""

    @abstractmethod
    def where(self, row: int) -> str:
        """How a message names a sample."""

    def is_empty(self, column: str) -> bool:
        return False

    def unit(self, column: str) -> str | None:
        """What follows the number in each of its cells."""
        return None

    def texts(self, column: str) -> list[str]:
        names, codes, _ = self.labels(column)
        return [names[code] if code >= 0 else "" for code in codes.tolist()]

    def find(self, name: str) -> str | None:
        if name in self.columns:
            return name
        wanted = canonical(name)
        return next((column for column in self.columns if canonical(column) == wanted), None)

    def find_like(self, name: str) -> str | None:
        """The column of this name, or of another usual name for the same thing."""
        synonyms = next((group for group in _SYNONYMS if name in group), ())
        return next(filter(None, map(self.find, (name, *synonyms))), None)

    def lacks(self, name: str, purpose: str) -> DataError:
        matches = closest(name, self.columns)
        hint = f"did you mean {matches[0]!r}?" if matches else f"it has {listing(self.columns, most=16)}"
        return DataError(f"{self.title} has no column {name!r} {purpose}; {hint}")


class Pictures(list[Any]):
    """Marks a list as a column of pictures."""


class Corpus(NamedTuple):
    """A stretch of running text, by characters, within files that are read one after the other."""

    paths: Sequence[Path]
    start: int = 0
    stop: int | None = None


Column = Rows | Labels | Pictures | Corpus


def with_names(ids: Array, names: Sequence[str]) -> Column:
    """Class numbers under their names, where there is one for each."""
    fits = ids.dtype.kind in "iu" and 0 <= ids.min() <= ids.max() < len(names)
    return Labels(names, ids.astype(np.int64), numbered=True) if fits else ids


class Columns(Frame):
    """A frame whose columns are at hand."""

    def __init__(self, title: str, held: Mapping[str, Column], names: Sequence[Any] | None = None) -> None:
        self.title, self.held, self.columns, self._names = title, held, list(held), names
        lengths = {name: _length(column) for name, column in held.items()}
        if len(set(lengths.values())) > 1:
            counts = listing(f"{name} has {length:,}" for name, length in lengths.items())
            raise DataError(f"{title}: every array needs one entry for each sample, but {counts}")
        self._length = max(lengths.values(), default=0)

    def __len__(self) -> int:
        return self._length

    def kind(self, column: str) -> Kind:
        match self.held[column]:
            case Labels():
                return "text"
            case Pictures():
                return "pictures"
            case Corpus():
                return "corpus"
            case rows:
                return "number" if rows.ndim == 1 else "array"

    def labels(self, column: str) -> Labels:
        held = self.held[column]
        if isinstance(held, Labels):
            return held
        rows = self.array(column)
        if rows.nbytes != len(rows) * rows.dtype.itemsize:
            raise DataError(
                f"{self.title}: {column} has the shape {list(rows.shape)}, not one value a sample"
            )
        values, codes = np.unique(rows[:].reshape(-1), return_inverse=True)
        return Labels.of([number_text(value) for value in values], codes)

    def array(self, column: str) -> Rows:
        held = self.held[column]
        if isinstance(held, Pictures | Corpus):
            what = "pictures" if isinstance(held, Pictures) else "running text"
            raise DataError(f"{self.title}: {column} holds {what}, where the model needs numbers")
        return self._parsed(column, held) if isinstance(held, Labels) else held

    def _parsed(self, column: str, labels: Labels) -> Array:
        values = np.full(len(labels.names) + 1, np.nan)
        for code, name in enumerate(labels.names):
            try:
                values[code] = np.nan if name.lower() in MISSING_MARKS else float(name)
            except ValueError:
                place = self.where(int(np.argmax(labels.codes == code)))
                raise DataError(f"{place}: {column} is {quoted(name)}, which is not a number") from None
        parsed: Array = values[labels.codes]
        return parsed

    def pictures(self, column: str) -> Sequence[Any]:
        held = self.held[column]
        return held if isinstance(held, Pictures) else self.texts(column)

    def numbers(self, columns: Sequence[str]) -> Iterator[Array]:
        arrays = [self.array(column) for column in columns]
        length = chunk_length(8 * sum(int(np.prod(rows.shape[1:])) for rows in arrays))
        for pieces in zip(*(chunks(rows, length) for rows in arrays), strict=True):
            yield np.concatenate([piece.reshape(len(piece), -1) for piece in pieces], 1, dtype=np.float64)

    def where(self, row: int) -> str:
        return f"{self.title}[{row}]" if self._names is None else str(self._names[row])


def _length(column: Column) -> int:
    if isinstance(column, Corpus):
        return 1
    return len(column.codes if isinstance(column, Labels) else column)


class Part(NamedTuple):
    """Some rows of a frame, in order."""

    frame: Frame
    rows: Array

    @classmethod
    def whole(cls, frame: Frame) -> Part:
        return cls(frame, np.arange(len(frame)))


Parts = dict[str, Callable[[], Part]]
"""Under "train", "val" and "test". Each is read only when it is called for."""
