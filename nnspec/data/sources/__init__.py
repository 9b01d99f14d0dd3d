"""Tells what kind of source it has been given, and hands it to the reader for that kind."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from torch.utils.data import DataLoader, Dataset, TensorDataset

from nnspec.catalog.datasets import DATASETS, known_name
from nnspec.data.frame import Columns, Corpus, Frame, Part, Parts, part_name
from nnspec.data.log import Log, listing, quoted
from nnspec.data.sources import folders
from nnspec.data.sources.archives import keyed_parts, npy_parts, npz_parts
from nnspec.data.sources.binary import cifar_parts, idx_parts
from nnspec.data.sources.datasets import positional, read_dataset
from nnspec.data.sources.known import open_known
from nnspec.data.storage import expanded
from nnspec.diagnostics import DataError, closest

_TABLES = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".parquet", ".pq")
_TEXTS = (".txt", ".text", ".md")
_SPREADSHEETS = (".xlsx", ".xls", ".ods", ".numbers")


class Reader(NamedTuple):
    names: Sequence[str]
    """The columns that values stand for when they come in order."""
    data_folder: Path
    decimal: str | None
    log: Log

    def read(self, source: Any) -> Parts:
        if isinstance(source, str | os.PathLike):
            if (name := name_of(source)) in DATASETS:
                return open_known(name, self.data_folder, self.log)
            return self._path(expanded(source))
        if isinstance(source, DataLoader):
            self.log.note("the DataLoader's Dataset is used; the spec sets the batches")
            return self.read(source.dataset)
        if type(source) is TensorDataset:
            return self.read(source.tensors)
        if isinstance(source, Mapping) and source and all(part_name(str(key)) for key in source):
            return {str(part_name(key)): partial(self._only_part, value) for key, value in source.items()}
        if isinstance(source, Dataset) or _is_list_of_samples(source):
            return _train(lambda: read_dataset(source, self.names, self.log))
        polars = sys.modules.get("polars")
        if polars and isinstance(source, polars.DataFrame | polars.LazyFrame):
            from nnspec.data.sources.table import Table

            return self._by_split_column(
                Table(source.lazy(), "data", folders.Finder(Path("data")), self.decimal)
            )
        return self._arrays(source)

    def _arrays(self, source: Any) -> Parts:
        if isinstance(source, tuple | list):
            if len(source) in (2, 3) and all(isinstance(part, tuple | Dataset) for part in source):
                names = ("train", "test") if len(source) == 2 else ("train", "val", "test")
                return self.read(dict(zip(names, source, strict=True)))
            values = [inner for value in source for inner in (value if isinstance(value, tuple) else [value])]
            source = dict(zip(positional(self.names, len(values)), values, strict=True))
        elif not hasattr(source, "keys"):
            if not hasattr(source, "shape"):
                kinds = "a name, a path, arrays, a dict of arrays or a torch Dataset"
                raise DataError(f"the data is a {type(source).__name__}, but must be {kinds}")
            source = {self.names[0]: source}
        return keyed_parts("data", {str(key): partial(source.__getitem__, key) for key in source.keys()})  # noqa: SIM118

    def _only_part(self, source: Any) -> Part:
        parts = self.read(source)
        if len(parts) > 1:
            what = source if isinstance(source, str | os.PathLike) else "a part of the data"
            raise DataError(f"{what} stands for one part, but has {listing(parts)} parts of its own")
        return next(iter(parts.values()))()

    def _path(self, path: Path) -> Parts:
        name = path.name.lower()
        if path.is_dir():
            return self._folder(path)
        if not path.exists():
            matches = closest(path.name, [*DATASETS, *(other.name for other in path.parent.glob("*"))])
            hint = f"did you mean {matches[0]}?" if matches else f"the known ones are {', '.join(DATASETS)}"
            raise DataError(f"{path} is no file, folder or known data set; {hint}")
        if name.endswith(_TABLES):
            from nnspec.data.sources.table import read_table

            return self._by_split_column(read_table(path, self.decimal, self.log))
        if name.endswith(".npz"):
            return npz_parts(path, positional(self.names, len(self.names) + 1))
        if name.endswith(".npy"):
            return npy_parts(path, self.names[0])
        if name.endswith(_TEXTS) or not path.suffix:
            return _train(lambda: Columns(str(path), {"text": Corpus([path])}))
        if name.endswith(_SPREADSHEETS):
            raise DataError(f'{path} is a workbook; save its sheet as "CSV UTF-8" and give that')
        kinds = "a folder, or a .csv, .tsv, .parquet, .npz, .npy or .txt file"
        raise DataError(
            f"{path} is of a kind that nnspec does not read; give {kinds} (unpack an archive first)"
        )

    def _folder(self, folder: Path) -> Parts:
        within = folders.entries(folder)
        files = [path for path in within if path.is_file()]
        inner = [path for path in within if path.is_dir()]
        raw = [file for path in inner if path.name == "raw" for file in folders.entries(path)]
        if parts := idx_parts(files) or idx_parts(raw) or cifar_parts(folder):
            return parts
        if (pair := folders.mask_folders(folder)) and (pairs := folders.mask_parts(*pair)):
            return {
                part: _whole(partial(folders.read_masked, *pair, self.log)) for part, pair in pairs.items()
            }
        if named := self._named_parts(files, inner):
            return {part: partial(self._only_part, path) for part, path in named.items()}
        tables = [path for path in files if path.name.lower().endswith(_TABLES)]
        if len(tables) == 1 and len(inner) < 2:
            return self._path(tables[0])
        if tables and not inner:
            raise DataError(
                f"{folder} holds several tables ({listing(path.name for path in tables)}); name one"
            )
        if len(inner) == 1 and not files and any(path.is_dir() for path in folders.entries(inner[0])):
            # An archive unpacks into a folder of its own.
            return self._folder(inner[0])
        return _train(lambda: folders.read_folder(folder, self.log))

    def _named_parts(self, files: Sequence[Path], inner: Sequence[Path]) -> dict[str, Path]:
        """train/, val/ and test/, or files of these names. A table wins over the folder of its images."""
        readable = [path for path in files if path.name.lower().endswith((*_TABLES, *_TEXTS, ".npz"))]
        if named_files := _by_part(readable):
            return named_files
        named = [path for path in inner if _part_of(path)]
        others = [path for path in inner if not _part_of(path)]
        # Among bus/ and car/, a train/ that holds no folders is a class.
        if others and not any(path.is_dir() for part in named for path in folders.entries(part)):
            return {}
        if others:
            self.log.note(f"left out {listing(others)}: only the train, val and test folders are read")
        return _by_part(named)

    def _by_split_column(self, table: Frame) -> Parts:
        column = table.find("split")
        labels = table.labels(column) if column else None
        if labels is None or "train" not in map(part_name, labels.names):
            return _train(lambda: table)
        parts = np.array([*(part_name(name) or "" for name in labels.names), ""])[labels.codes]
        if (parts == "").any():
            row = int(np.argmax(parts == ""))
            written = quoted(table.texts(str(column))[row])
            raise DataError(f"{table.where(row)}: {column} is {written}, but must be train, val or test")
        table.columns = [name for name in table.columns if name != column]
        return {str(part): partial(Part, table, np.flatnonzero(parts == part)) for part in np.unique(parts)}


def held_out(parts: Parts) -> Part:
    """What to predict: the test part, else the validation part, else all."""
    return next(parts[name] for name in ("test", "val", "train") if name in parts)()


def name_of(source: str | os.PathLike[str]) -> str:
    """A known data set's name, or an absolute path. A bare name is a path only where no data set has it."""
    known = known_name(source) if isinstance(source, str) else None
    return known or str(expanded(source).absolute())


def _part_of(path: Path) -> str | None:
    return part_name(path.name.split(".")[0])


def _by_part(paths: Sequence[Path]) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for path in paths:
        if (part := _part_of(path)) and found.setdefault(part, path) != path:
            both = f"{found[part].name} and {path.name} in {path.parent}"
            raise DataError(f"{both} are both named as the {part} part; join them, or rename one")
    return found


def _is_list_of_samples(source: Any) -> bool:
    if isinstance(source, list):
        return bool(source) and isinstance(source[0], tuple | Mapping)
    indexed = hasattr(source, "__getitem__") and hasattr(source, "__len__")
    return (
        indexed
        and not isinstance(source, tuple)
        and not hasattr(source, "keys")
        and not hasattr(source, "shape")
    )


def _whole(read: Callable[[], Frame]) -> Callable[[], Part]:
    return lambda: Part.whole(read())


def _train(read: Callable[[], Frame]) -> Parts:
    return {"train": _whole(read)}
