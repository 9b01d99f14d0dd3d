"""Arrays of samples that stay in memory while they are small, and in a mapped file beyond that."""

from __future__ import annotations

import math
import mmap
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np
import platformdirs
from numpy.typing import NDArray

from nnspec.diagnostics import DataError

Array: TypeAlias = NDArray[Any]

RESIDENT_BYTES = 256 * 2**20
"""The largest array that is held in memory."""
CHUNK_BYTES = 2**21
_ROWS_AT_ONCE = 32


class Mapped:
    """Rows in a file. Reading copies them and lets go of the pages, so that memory does not grow."""

    def __init__(self, file: IO[bytes], dtype: np.dtype[Any], shape: tuple[int, ...], offset: int) -> None:
        self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self._rows: Array = np.ndarray(shape, dtype, self._map, offset)
        self.dtype, self.shape, self.ndim, self.nbytes = dtype, shape, len(shape), self._rows.nbytes

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice | Array) -> Array:
        if isinstance(rows, slice):
            return self._copy(rows)
        if self.ndim == 1 or len(rows) <= _ROWS_AT_ONCE:
            return self._copy(rows)
        # The system maps far more than a row at each touch, so scattered rows are read a few at a time.
        starts = range(0, len(rows), _ROWS_AT_ONCE)
        return np.concatenate([self._copy(rows[start : start + _ROWS_AT_ONCE]) for start in starts])

    def _copy(self, rows: slice | Array) -> Array:
        copy: Array = np.require(self._rows[rows], requirements=["O", "W"])
        if hasattr(mmap, "MADV_DONTNEED"):
            self._map.madvise(mmap.MADV_DONTNEED)
        return copy


Rows: TypeAlias = Array | Mapped


def fits_memory(size: int) -> bool:
    return size <= RESIDENT_BYTES


def map_rows(file: IO[bytes], dtype: np.dtype[Any], shape: tuple[int, ...], offset: int = 0) -> Rows:
    """The rows in a file, which may be closed afterwards."""
    size = math.prod(shape) * dtype.itemsize
    if not size:
        return np.empty(shape, dtype)
    if not fits_memory(size):
        return Mapped(file, dtype, shape, offset)
    return np.ndarray(shape, dtype, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY), offset)


def chunk_length(row_bytes: int) -> int:
    return max(1, CHUNK_BYTES // max(1, row_bytes))


def chunks(rows: Rows, length: int | None = None) -> Iterator[Array]:
    length = length or chunk_length(rows.nbytes // max(1, len(rows)))
    return (rows[start : start + length] for start in range(0, len(rows), length))


def collect(pieces: Iterable[Array], count: int | None = None) -> Rows:
    """Joins pieces that have `count` rows in all. Without a count they go through a file."""
    pieces = iter(pieces)
    first = next(pieces, np.empty(0))
    if count is not None and fits_memory(count * first[:1].nbytes):
        whole, end = np.empty((count, *first.shape[1:]), first.dtype), 0
        for piece in chain([first], pieces):
            whole[end : end + len(piece)] = piece
            end += len(piece)
        return whole
    with scratch_file() as file:
        write_rows(file, chain([first], pieces))
        count = file.tell() // (first.itemsize * math.prod(first.shape[1:]))
        return map_rows(file, first.dtype, (count, *first.shape[1:]))


def scratch_file() -> IO[bytes]:
    """In the cache, since the usual temporary folder is often held in memory."""
    return tempfile.TemporaryFile(dir=cache_folder("scratch"))


def write_rows(file: IO[bytes], pieces: Iterable[Array]) -> None:
    for piece in pieces:
        with writing_prepared():
            file.write(np.ascontiguousarray(piece).data)
            file.flush()


@contextmanager
def writing_prepared() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        message = f"cannot write the prepared data to {_user_cache()}: {error.strerror}"
        raise DataError(f"{message}; free some space, or set NNSPEC_CACHE to another folder") from error


def data_folder(given: str | os.PathLike[str] | None) -> Path:
    """Where the known data sets live."""
    return expanded(given or os.environ.get("NNSPEC_DATA") or _user_cache())


def expanded(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111 - Path's version raises for a name such as ~$a.csv


def cache_folder(name: str) -> Path | None:
    """A private folder for what can be made again; None where the user's cache cannot be written."""
    folder = _user_cache() / name
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError:
        return None
    return folder if os.access(folder, os.W_OK) else None


def _user_cache() -> Path:
    return Path(os.environ.get("NNSPEC_CACHE") or platformdirs.user_cache_path("nnspec"))
