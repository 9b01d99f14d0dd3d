"""Decodes pictures in parallel, once, into a mapped file that is made again when they change."""

from __future__ import annotations

import hashlib
import math
import os
import time
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from nnspec.data.log import Log, counted
from nnspec.data.storage import (
    CHUNK_BYTES,
    Array,
    Rows,
    cache_folder,
    chunk_length,
    collect,
    map_rows,
    write_rows,
    writing_prepared,
)
from nnspec.diagnostics import DataError
from nnspec.drafts import discard_abandoned, drafting

_VERSION = 1
_LARGEST_TASK = 128
_SHOWN_FAULTS = 10
_UNUSED_SECONDS = 30 * 24 * 3600


class Damaged(Exception):
    """A picture that cannot be used. The message says why."""


class Decoder(NamedTuple):
    read: Callable[[Any], tuple[Array, bool]]
    """One picture as a row, and whether it had to be fitted. Raises Damaged."""
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    settings: str
    """Whatever else decides what a row holds."""

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class _Kept(NamedTuple):
    """A cache file holds the number of pictures, then these, then a checksum of it all."""

    stamps: Array
    rows: Rows
    any_fitted: bool


class Album:
    """The pictures of one column."""

    def __init__(self, pictures: Sequence[Any], title: str, where: Callable[[int], str], log: Log) -> None:
        self._pictures, self._title, self._where, self._log = pictures, title, where, log
        self.any_fitted = False

    def decode(self, decoder: Decoder) -> Rows:
        return collect(self._pieces(decoder, None), len(self._pictures))

    def cached(self, decoder: Decoder) -> Rows:
        if (rows := self.ready(decoder)) is not None:
            return rows
        if (path := self._path(decoder)) is None:
            return self.decode(decoder)
        kept = _open(path, decoder)
        places = {stamp: row for row, stamp in enumerate(kept.stamps.tolist())} if kept else {}

        def earlier(row: int) -> Array | None:
            place = places.get(int(self._stamps[row]))
            return kept.rows[place : place + 1][0] if kept and place is not None else None

        def contents() -> Iterator[Array]:
            yield from (np.array([len(self._stamps)], "<u8"), self._stamps)
            yield from self._pieces(decoder, earlier)
            yield np.array([self.any_fitted])

        self.any_fitted = bool(kept and kept.any_fitted)
        _forget_unused(path.parent)
        return _write(path, len(self._stamps), contents(), decoder)

    def ready(self, decoder: Decoder) -> Rows | None:
        """The cached rows, if no picture has changed."""
        path = self._path(decoder)
        kept = _open(path, decoder, self._stamps) if path else None
        if not (path and kept):
            return None
        with suppress(OSError):
            path.touch()
        self.any_fitted = kept.any_fitted
        return kept.rows

    @cached_property
    def _stamps(self) -> Array:
        return np.frombuffer(b"".join(map(_stamp, self._pictures)), np.uint64)

    def _path(self, decoder: Decoder) -> Path | None:
        folder = (
            cache_folder("images") if all(isinstance(picture, str) for picture in self._pictures) else None
        )
        slot = _digest(repr((_VERSION, Path(self._title).absolute(), decoder[1:])))
        return folder / f"{slot}.images" if folder else None

    def _pieces(self, decoder: Decoder, earlier: Callable[[int], Array | None] | None) -> Iterator[Array]:
        total, faults = len(self._pictures), {}
        workers = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        length = min(_LARGEST_TASK, chunk_length(decoder.row_bytes), max(1, total // (8 * workers)))

        def task(start: int) -> Array:
            piece = np.zeros((min(length, total - start), *decoder.shape), decoder.dtype)
            for row in range(start, start + len(piece)):
                try:
                    known = earlier(row) if earlier else None
                    piece[row - start], fitted = (
                        decoder.read(self._pictures[row]) if known is None else (known, False)
                    )
                    if fitted:
                        self.any_fitted = True
                except Damaged as error:
                    faults[row] = str(error)
            return piece

        with self._log.step(f"decoding {counted(total, 'image')}", total) as advance:
            for piece in _in_parallel(task, range(0, total, length), workers):
                advance(len(piece))
                if not faults:
                    yield piece
        if faults:
            raise self._refusal(faults)

    def _refusal(self, faults: dict[int, str]) -> DataError:
        lines = [f"{counted(len(faults), 'image')} cannot be read; mend or remove them:"]
        for row in sorted(faults)[:_SHOWN_FAULTS]:
            picture, place = self._pictures[row], self._where(row)
            named = f"{picture} ({place})" if isinstance(picture, str) and picture != place else place
            lines.append(f"  {named}: {faults[row]}")
        return DataError("\n".join(lines))


def _in_parallel(task: Callable[[int], Array], starts: range, workers: int) -> Iterator[Array]:
    """In order, and only a little ahead of the reader, so that finished work does not pile up."""
    pending: deque[Future[Array]] = deque()
    with ThreadPoolExecutor(workers) as pool:
        try:
            for start in starts:
                pending.append(pool.submit(task, start))
                if len(pending) > 2 * workers:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)


def _digest(text: str) -> str:
    return hashlib.blake2b(text.encode(errors="backslashreplace"), digest_size=8).hexdigest()


def _stamp(path: str) -> bytes:
    """The change time shows a new file even where a copy has kept the size and the modification time."""
    try:
        state = os.stat(path)  # noqa: PTH116
    except OSError:
        return bytes(8)
    name = path.rpartition(os.sep)[2]
    return bytes.fromhex(
        _digest(f"{name} {state.st_ino} {state.st_size} {state.st_mtime_ns} {state.st_ctime_ns}")
    )


def _open(path: Path, decoder: Decoder, wanted: Array | None = None) -> _Kept | None:
    """None if the file is missing or damaged, or has other stamps than are wanted."""
    try:
        with path.open("rb") as file:
            count = int.from_bytes(file.read(8), "little")
            size = 9 + count * (8 + decoder.row_bytes)
            if os.fstat(file.fileno()).st_size != size + 4:
                return None
            stamps = np.frombuffer(file.read(8 * count), np.uint64)
            if wanted is not None and not np.array_equal(stamps, wanted):
                return None
            if _checksum(file, size) != file.read(4):
                return None
            file.seek(size - 1)
            return _Kept(stamps, _mapped(file, count, decoder), file.read(1) == b"\1")
    except OSError:
        return None


def _checksum(file: IO[bytes], size: int) -> bytes:
    """Of the first `size` bytes, after which the file then stands."""
    file.seek(0)
    checksum = 0
    for start in range(0, size, CHUNK_BYTES):
        checksum = zlib.crc32(file.read(min(CHUNK_BYTES, size - start)), checksum)
    return checksum.to_bytes(4)


def _mapped(file: IO[bytes], count: int, decoder: Decoder) -> Rows:
    return map_rows(file, decoder.dtype, (count, *decoder.shape), 8 + 8 * count)


def _write(path: Path, count: int, pieces: Iterable[Array], decoder: Decoder) -> Rows:
    # Windows cannot replace a file that is mapped; the next run then decodes again.
    with (
        writing_prepared(),
        suppress(PermissionError),
        drafting(path) as draft,
        draft.open("w+b") as file,
    ):
        write_rows(file, pieces)
        file.write(_checksum(file, file.tell()))
        rows = _mapped(file, count, decoder)
    return rows


def _forget_unused(folder: Path) -> None:
    discard_abandoned(folder)
    for path in folder.glob("*.images"):
        with suppress(OSError):
            if time.time() - path.stat().st_mtime > _UNUSED_SECONDS:
                path.unlink()
