"""CSV and Parquet tables. polars reads them, in a stream where they are large."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from nnspec.data.frame import Frame, Kind, Labels, canonical, number_text
from nnspec.data.log import Log, counted, listing, quoted
from nnspec.data.sources.cells import Tally, as_number, is_ambiguous, is_present, shared_unit
from nnspec.data.sources.folders import Finder, is_picture
from nnspec.data.sources.layout import Layout, read_layout
from nnspec.data.sources.objects import as_column
from nnspec.data.storage import Array, Mapped, Rows, chunk_length
from nnspec.diagnostics import DataError

_SMALL_FILE = 2**24
_LONGEST_PATH = 260
_TOTAL = r"(?i)^((grand )?totals?|sum|summe|gesamt):?$"
_LABEL_NAMES = ("label", "labels", "target", "class")


def read_table(path: Path, decimal: str | None, log: Log) -> Table:
    small = path.stat().st_size < _SMALL_FILE
    if path.suffix.lower() in (".parquet", ".pq"):
        with _reading(path):
            return Table(pl.scan_parquet(path, glob=False), str(path), Finder(path), decimal, small)
    layout = read_layout(path)
    if layout.titles:
        log.note(f"{path}: the header is on line {layout.header.line}; the text above it is left out")
    names = _column_names(layout)
    cells = pl.scan_csv(
        path,
        separator=layout.separator,
        eol_char=layout.line_end,
        skip_lines=layout.header.line - 1,
        infer_schema=False,
        glob=False,
        raise_if_empty=False,
        truncate_ragged_lines=True,
    )
    lines, has_blanks = layout.audit()
    if not len(lines):
        raise DataError(f"{path} has a header, but no rows")
    cells = cells.select(
        pl.nth(at).str.strip_chars().fill_null("").alias(name) for at, name in enumerate(names)
    )
    with _reading(path):
        # The filter makes every query parse every column.
        rows = cells.filter(pl.any_horizontal(pl.all() != "")) if has_blanks else cells
        table = Table(rows, str(path), Finder(path), decimal, small, layout.separator, lines)
    if len(table) != len(lines):
        raise _stray_quote(layout)
    if table.ends_in_total():
        log.note(f"{table.where(len(table) - 1)} is a row of totals, and is left out")
        table = Table(
            rows.head(len(table) - 1), str(path), Finder(path), decimal, small, layout.separator, lines
        )
    unnamed = [name for name, written in zip(names, layout.header.cells, strict=True) if not written.strip()]
    table.columns = [name for name in names if name not in unnamed or not table.is_empty(name)]
    return table


def _column_names(layout: Layout) -> list[str]:
    # An unnamed column gets pandas's name for it, since pandas writes most of them.
    names = [name.strip() or f"Unnamed: {index}" for index, name in enumerate(layout.header.cells)]
    if repeated := [name for name, count in Counter(map(canonical, names)).items() if count > 1]:
        raise DataError(f"{layout.path}, line {layout.header.line}: two columns are named {repeated[0]!r}")
    return names


def _stray_quote(layout: Layout) -> DataError:
    line = next((row.line for row in layout.rows() if any(cell.count('"') % 2 for cell in row.cells)), None)
    place = f"{layout.path}, line {line}" if line else layout.path
    return DataError(f"{place}: a cell has a quote in it; put the cell in quotes, and double the inner one")


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        is_text = path.suffix.lower() in (".csv", ".tsv", ".gz")
        if is_text and ("malformed" in str(error) or "quot" in str(error)):
            raise _stray_quote(read_layout(path)) from error
        raise DataError(f"{path} cannot be read as a table: {str(error).splitlines()[0]}") from error


class Table(Frame):
    """A CSV's cells stay text until a field asks for numbers, so that labels are kept as typed."""

    def __init__(
        self,
        rows: pl.LazyFrame,
        title: str,
        finder: Finder,
        decimal: str | None,
        small: bool = True,
        separator: str | None = None,
        lines: Sequence[int] | None = None,
    ) -> None:
        self._rows = rows.collect().lazy() if small else rows
        self._types = dict(self._rows.collect_schema())
        self._finder, self._decimal, self._separator, self._lines = finder, decimal, separator, lines
        self._labels: dict[str, Labels] = {}
        self._units: dict[str, str | None] = {}
        self.title, self.columns = title, list(self._types)
        self._length: int = self._select(pl.len()).item()

    def __len__(self) -> int:
        return self._length

    def ends_in_total(self) -> bool:
        is_total = pl.nth(0).str.contains(_TOTAL)
        return len(self) > 1 and bool(self._select(is_total.last() & (is_total.sum() == 1)).item())

    def _select(self, *expressions: pl.Expr) -> pl.DataFrame:
        numbered = (expression.alias(str(index)) for index, expression in enumerate(expressions))
        with _reading(Path(self.title)):
            return self._rows.select(numbered).collect(engine="streaming")

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self._types)}

    def _cell(self, column: str) -> pl.Expr:
        # By position, since polars takes a name such as "^a.*$" or "*" for a pattern.
        return pl.nth(self._positions[column])

    def _text(self, column: str) -> pl.Expr:
        return self._cell(column).cast(pl.String)

    def _quantity(self, column: str) -> pl.Expr:
        """The cells without a unit that they all end in."""
        unit = self._units.get(column)
        return self._text(column).str.strip_suffix(unit) if unit else self._text(column)

    @cached_property
    def _tallies(self) -> dict[str, Tally]:
        """For each column of text but those that hold nothing but plain numbers."""
        if self._decimal == "." or (self._decimal is None and self._separator != ";"):
            tallies = self._tally(pl.Float64)
            # Beside a column with decimal commas, 1.200 is not so plain.
            if self._decimal or not any(own.is_numeric and own.decimal == "," for own in tallies.values()):
                return tallies
        return self._tally(pl.Int64)

    def _tally(self, plain: type[pl.DataType]) -> dict[str, Tally]:
        texts = [name for name, kind in self._types.items() if not kind.is_numeric() and _is_flat(kind)]
        odd = [
            (self._text(name).cast(plain, strict=False).is_null() & (self._text(name) != ""))
            for name in texts
        ]
        found = self._select(*(cells.any() for cells in odd)).row(0) if texts else ()
        texts = [name for name, has_odd in zip(texts, found, strict=True) if has_odd]
        units = self._select(*(shared_unit(self._text(name)) for name in texts)).row(0) if texts else ()
        self._units = dict(zip(texts, units, strict=True))
        counts = [count for name in texts for count in Tally.counts(self._quantity(name))]
        totals = self._select(*counts).row(0) if texts else ()
        return {name: Tally(*totals[4 * index : 4 * index + 4]) for index, name in enumerate(texts)}

    def kind(self, column: str) -> Kind:
        kind = self._types[column]
        if not _is_flat(kind):
            return "pictures" if kind in (pl.Binary, pl.Struct) else "array"
        if column not in self._tallies or self._tallies[column].is_numeric:
            return "number"
        first = self._select(self._text(column).filter(self._text(column) != "").first()).item()
        return "pictures" if is_picture(first) else "text"

    def labels(self, column: str) -> Labels:
        if column not in self._labels:
            if not _is_flat(self._types[column]):
                raise DataError(f"{self.title}: {column} holds {self._types[column]}, not one value a row")
            cell = self._cell(column) if self._types[column].is_float() else self._text(column)
            values = self._select(cell).to_series()
            distinct = values.unique(maintain_order=True)
            codes = values.replace_strict(distinct, np.arange(len(distinct)), return_dtype=pl.Int64)
            self._labels[column] = Labels.of([number_text(value) for value in distinct], codes.to_numpy())
        return self._labels[column]

    def array(self, column: str) -> Rows:
        if _is_flat(self._types[column]):
            return np.concatenate(list(self.numbers([column])))[:, 0]
        rows = as_column(self._select(self._cell(column)).to_series().to_list(), f"{self.title}: {column}")
        if not isinstance(rows, np.ndarray | Mapped):
            raise DataError(f"{self.title}: {column} holds {self._types[column]}, not numbers")
        return rows

    def pictures(self, column: str) -> Sequence[Any]:
        if not _is_flat(self._types[column]):
            values = self._select(self._cell(column)).to_series()
            return [value.get("bytes") if isinstance(value, dict) else value for value in values]
        written = self.texts(column)
        found = [self._finder.find(name) if name else [] for name in written]
        if lost := [row for row, paths in enumerate(found) if len(paths) != 1]:
            row = lost[0]
            problem = f"may mean {listing(found[row], most=3)}" if found[row] else "is no file"
            more = f" (nor are the files of {counted(len(lost) - 1, 'more row')} found)" if lost[1:] else ""
            cell = quoted(written[row], _LONGEST_PATH)
            raise DataError(f"{self.where(row)}: {column} is {cell}, which {problem}{more}")
        return [paths[0] for paths in found]

    def numbers(self, columns: Sequence[str]) -> Iterator[Array]:
        if not all(_is_flat(self._types[column]) for column in columns):
            arrays = [self.array(column)[:].reshape(len(self), -1) for column in columns]
            yield np.concatenate(arrays, 1, dtype=np.float64)
            return
        values = self._rows.select(self._number(name).alias(str(index)) for index, name in enumerate(columns))
        with _reading(Path(self.title)):
            for batch in values.collect_batches(chunk_size=chunk_length(2 * len(columns))):
                yield batch.to_numpy(order="c", writable=True)

    def _number(self, column: str) -> pl.Expr:
        if self._types[column].is_numeric():
            return self._cell(column).cast(pl.Float64)
        tally, cell = self._tallies.get(column), self._quantity(column)
        if tally is None:
            return cell.cast(pl.Float64, strict=False)
        decimal = self._decimal_of(column, tally)
        if (tally.with_point if decimal == "." else tally.with_comma) < tally.present:
            place, value = self._first(column, is_present(cell) & as_number(cell, decimal).is_null())
            advice = "mend it, or declare the column as a category, or list it in data.ignore"
            raise DataError(f"{place}: {column} is {quoted(value)}, which is not a number; {advice}")
        return as_number(cell, decimal)

    def _decimal_of(self, column: str, tally: Tally) -> str:
        """What the spec says; else what this column's cells show, else what the other columns' do."""
        if decimal := self._decimal or tally.decimal or (None if tally.either_way else "."):
            return decimal
        shown = {other.decimal for other in self._tallies.values() if other.is_numeric} | self._plain_mark
        if len(marks := [mark for mark in shown if mark]) == 1:
            return marks[0]
        place, value = self._first(column, is_ambiguous(self._quantity(column)))
        if "." in value and self._separator != ";":
            return "."
        advice = "drop the mark or add a fourth decimal, or train with --set data.decimal=. (or =,)"
        raise DataError(f"{place}: {column} is {quoted(value)}, which may be thousands or decimals; {advice}")

    @property
    def _plain_mark(self) -> set[str | None]:
        plain = [
            name for name, kind in self._types.items() if kind == pl.String and name not in self._tallies
        ]
        pointed = [self._text(name).str.contains(".", literal=True).any() for name in plain]
        return {"."} if plain and any(self._select(*pointed).row(0)) else set()

    def _first(self, column: str, condition: pl.Expr) -> tuple[str, str]:
        row, value = self._select(
            condition.arg_true().first(), self._text(column).filter(condition).first()
        ).row(0)
        return self.where(row), value

    @cached_property
    def _filled(self) -> dict[str, bool]:
        flat = [name for name, kind in self._types.items() if _is_flat(kind)]
        found = self._select(*((self._text(name) != "").any() for name in flat)).row(0) if flat else ()
        return dict(zip(flat, found, strict=True))

    def is_empty(self, column: str) -> bool:
        return not self._filled.get(column, True)

    def unit(self, column: str) -> str | None:
        unit = self._units.get(column) if column in self._tallies else None
        return unit and unit.strip()

    def find_like(self, name: str) -> str | None:
        # Names such as x and y are ordinary features in a table.
        return next(filter(None, map(self.find, _LABEL_NAMES if name == "label" else [name])), None)

    def where(self, row: int) -> str:
        return (
            f"{self.title}, row {row + 1}"
            if self._lines is None
            else f"{self.title}, line {self._lines[row]}"
        )


def _is_flat(kind: pl.DataType) -> bool:
    return not kind.is_nested() and kind not in (pl.Binary, pl.Object)
