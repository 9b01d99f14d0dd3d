"""NumPy's .npz and .npy files, read without pickle."""

from __future__ import annotations

import tokenize
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from nnspec.data.frame import Columns, Part, Parts, part_name
from nnspec.data.sources.binary import read_rows
from nnspec.data.sources.objects import as_column
from nnspec.diagnostics import DataError

# zipfile raises RuntimeError for a member that it cannot unpack, and NumPy tokenizes a header.
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    RuntimeError,
    ValueError,
    EOFError,
    SyntaxError,
    tokenize.TokenError,
)


def npz_parts(path: Path, names: Sequence[str]) -> Parts:
    with _reading(str(path)), zipfile.ZipFile(path) as archive:
        members = [member for member in archive.namelist() if member.endswith(".npy")]
    if not members:
        raise DataError(f"{path} holds no arrays")
    # Arrays that were saved without names stand for the fields in order.
    unnamed = {f"arr_{index}": name for index, name in enumerate(names)}
    keys = {member: member.removesuffix(".npy") for member in members}
    readers = {unnamed.get(key, key): partial(_read_member, path, member) for member, key in keys.items()}
    return keyed_parts(str(path), readers)


def npy_parts(path: Path, name: str) -> Parts:
    with _reading(str(path)), path.open("rb") as file:
        array = _read_array(file, str(path))
    return keyed_parts(str(path), {name: lambda: array})


def keyed_parts(title: str, readers: Mapping[str, Callable[[], Any]]) -> Parts:
    """Arrays by name, where a name such as x_train or test_labels tells its part too."""
    places = {key: _place(key) for key in readers}
    bare = [name for _, name in places.values()]
    # A lone test_score among other columns names no part.
    if len(set(bare)) == len(bare) and not all(part for part, _ in places.values()):
        places = {key: (None, key) for key in readers}
    has_train = any(part == "train" for part, _ in places.values())
    parts: dict[str, dict[str, Callable[[], Any]]] = {}
    for key, (part, name) in places.items():
        if part or not has_train:
            parts.setdefault(part or "train", {})[name] = readers[key]

    def read_part(title: str, columns: Mapping[str, Callable[[], Any]]) -> Part:
        held = {name: as_column(read(), f"{title}: {name}") for name, read in columns.items()}
        return Part.whole(Columns(title, held))

    titles = {part: f"{title}:{part}" if len(parts) > 1 else title for part in parts}
    return {part: partial(read_part, titles[part], columns) for part, columns in parts.items()}


def _place(key: str) -> tuple[str | None, str]:
    (first, _, tail), (head, _, last) = key.partition("_"), key.rpartition("_")
    if head and part_name(last):
        return part_name(last), head
    return (part_name(first), tail) if tail and part_name(first) else (None, key)


@contextmanager
def _reading(title: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise DataError(f"{title} is damaged, or is not in NumPy's format: {error}") from error


def _read_member(path: Path, member: str) -> Any:
    title = f"{path}: {member.removesuffix('.npy')}"
    with _reading(title), zipfile.ZipFile(path) as archive, archive.open(member) as file:
        return _read_array(file, title)


def _read_array(file: IO[bytes], title: str) -> Any:
    first_version = np.lib.format.read_magic(file) == (1, 0)
    read = np.lib.format.read_array_header_1_0 if first_version else np.lib.format.read_array_header_2_0
    shape, transposed, dtype = read(file)
    if dtype.hasobject:
        message = f"{title} holds Python objects, which only pickle could load"
        raise DataError(f"{message}; save it as numbers, or as text with astype(str)")
    if not shape:
        raise DataError(f"{title} is a single value, but needs an entry for each sample")
    rows = read_rows(file, dtype, shape[::-1] if transposed else shape)
    return rows[:].T if transposed else rows if dtype.kind in "biuf" else rows[:]
