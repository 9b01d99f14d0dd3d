"""MNIST's IDX files and CIFAR's binary batches."""

from __future__ import annotations

import gzip
import math
import re
import zlib
from collections.abc import Iterator, Sequence
from functools import partial
from io import BufferedIOBase
from pathlib import Path
from typing import IO, Any

import numpy as np

from nnspec.catalog.datasets import DATASETS
from nnspec.data.frame import Column, Columns, Part, Parts, part_name, with_names
from nnspec.data.storage import Array, Rows, chunk_length, collect
from nnspec.diagnostics import DataError

_IDX_NAME = re.compile(
    r"(?P<set>.*?)[-_.]?(?P<part>train|t10k|test|valid|val)?[-_.]?(?P<what>images|labels)[-_.]idx\d[-_.]\w+?"
    r"(?P<packed>\.gz)?",
    re.IGNORECASE,
)
_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_REPLACE = "replace it, or remove it to have a known data set downloaded again"
_CIFAR_SIDE = 32
_CIFAR_PIXELS = 3 * _CIFAR_SIDE**2


def idx_parts(paths: Sequence[Path], classes: Sequence[str] = ()) -> Parts:
    """The parts that the IDX files among these paths make up."""
    files: dict[str, dict[str, Path]] = {}
    matches = [(path, match) for path in paths if (match := _IDX_NAME.fullmatch(path.name))]
    if len(sets := sorted({match["set"] for _, match in matches})) > 1:
        message = f"{paths[0].parent} holds the IDX files of several data sets ({', '.join(sets)})"
        raise DataError(f"{message}; give each a folder of its own")
    for path, match in sorted(matches, key=lambda pair: bool(pair[1]["packed"])):
        part = part_name(match["part"] or "train") or "test"
        column = "image" if match["what"].lower() == "images" else "label"
        files.setdefault(part, {}).setdefault(column, path)
    return {part: partial(_idx_part, pair, classes) for part, pair in files.items()}


def _idx_part(files: dict[str, Path], classes: Sequence[str]) -> Part:
    if "image" not in files:
        raise DataError(f"{files['label']} has no file of images beside it")
    columns: dict[str, Column] = {"image": _read_idx(files["image"])}
    if "label" in files:
        columns["label"] = with_names(_read_idx(files["label"])[:], classes)
    return Part.whole(Columns(str(files["image"]), columns))


def _read_idx(path: Path) -> Rows:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            magic = file.read(4)
            if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in _IDX_TYPES or not magic[3]:
                raise ValueError("it does not start as an IDX file does")
            shape = tuple(np.frombuffer(file.read(4 * magic[3]), ">u4", magic[3]).tolist())
            rows = read_rows(file, np.dtype(_IDX_TYPES[magic[2]]), shape)
            # Reading on to the end makes gzip compare its checksum.
            if file.read(1):
                raise ValueError("it is longer than its header says")
            return rows
    except (gzip.BadGzipFile, EOFError, ValueError, zlib.error) as error:
        raise DataError(f"{path} is damaged: {error}; {_REPLACE}") from error


def read_rows(file: IO[bytes] | BufferedIOBase, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Rows:
    """Reads an array piece by piece, so that a size which the file merely claims is never allocated."""
    row_bytes = math.prod(shape[1:]) * dtype.itemsize
    if not shape[0] or not 0 < row_bytes < 2**32:
        raise ValueError(f"it holds no samples that can be read (its shape is {list(shape)})")

    def pieces() -> Iterator[Array]:
        length = chunk_length(row_bytes)
        for start in range(0, shape[0], length):
            size = min(length, shape[0] - start) * row_bytes
            if len(content := file.read(size)) < size:
                raise ValueError(f"it ends before the {shape[0]:,} samples that its header promises")
            piece = np.frombuffer(content, dtype).reshape(-1, *shape[1:])
            yield piece.astype(dtype.newbyteorder("="), copy=False)

    return collect(pieces(), shape[0])


def cifar_parts(folder: Path) -> Parts:
    """Nothing where the folder holds neither edition."""
    for name, label_bytes, names_file in (("cifar10", 1, None), ("cifar100", 2, "fine_label_names.txt")):
        *train, test = paths = [folder / file for file in DATASETS[name].files]
        if all(path.is_file() for path in paths):
            classes: Sequence[str] = DATASETS[name].classes
            if names_file and (folder / names_file).is_file():
                classes = (folder / names_file).read_text("utf-8", "replace").split()
            parts = {"train": train, "test": [test]}
            return {part: partial(_cifar_part, files, label_bytes, classes) for part, files in parts.items()}
    return {}


def _cifar_part(paths: Sequence[Path], label_bytes: int, classes: Sequence[str]) -> Part:
    record = label_bytes + _CIFAR_PIXELS
    sizes = [path.stat().st_size for path in paths]
    for path, size in zip(paths, sizes, strict=True):
        if not size or size % record:
            problem = f"it is no whole number of {record}-byte records"
            raise DataError(f"{path} is damaged: {problem}; {_REPLACE}")
    labels = []

    def images() -> Iterator[Array]:
        for path in paths:
            with path.open("rb") as file:
                while content := file.read(chunk_length(record) * record):
                    records = np.frombuffer(content, np.uint8).reshape(-1, record)
                    labels.append(records[:, label_bytes - 1].copy())
                    planes = records[:, label_bytes:].reshape(-1, 3, _CIFAR_SIDE, _CIFAR_SIDE)
                    yield planes.transpose(0, 2, 3, 1)

    pixels = collect(images(), sum(sizes) // record)
    title = str(paths[0] if len(paths) == 1 else paths[0].parent)
    return Part.whole(Columns(title, {"image": pixels, "label": with_names(np.concatenate(labels), classes)}))
