"""Data sets by name: read where they lie, or downloaded and verified."""

from __future__ import annotations

import gzip
import hashlib
import os
import shutil
import tarfile
import zlib
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from nnspec.catalog.datasets import DATASETS, SAMPLE, KnownData
from nnspec.data.frame import Parts
from nnspec.data.log import Log
from nnspec.data.sources.binary import cifar_parts, idx_parts
from nnspec.data.sources.folders import entries
from nnspec.diagnostics import DataError
from nnspec.drafts import discard_abandoned, drafting

_PACKAGED = Path(__file__).parent / "mnist_sample"
_TIMEOUT = 30
_LARGEST_FILE = 2**28
"""More than any of the files needs, packed or not, so that no server can fill the disk."""
_CLASS_NAMES = "fine_label_names.txt"


def open_known(name: str, root: Path, log: Log) -> Parts:
    known = DATASETS[name]
    folder = _PACKAGED if name == SAMPLE else _local(known, root) or _download(name, root, log)
    return cifar_parts(folder) if known.archive else idx_parts(entries(folder), known.classes)


def lies_in(source: str, root: Path) -> bool:
    """Whether the source is a known data set that can be read there without a download."""
    return source in DATASETS and _local(DATASETS[source], root) is not None


def _missing(known: KnownData, folder: Path) -> list[str]:
    endings = ("",) if known.archive else ("", ".gz")
    return [file for file in known.files if not any((folder / f"{file}{end}").is_file() for end in endings)]


def _local(known: KnownData, root: Path) -> Path | None:
    """Only a folder that bears the data set's name counts: the IDX data sets all share their file names."""
    folder = root / known.folder
    places = [folder, folder.parent] if folder.name == "raw" else [folder]
    return next((place for place in places if not _missing(known, place)), None)


def _download(name: str, root: Path, log: Log) -> Path:
    known = DATASETS[name]
    folder = root / known.folder
    wanted = [known.archive] if known.archive else [f"{file}.gz" for file in _missing(known, folder)]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        discard_abandoned(folder)
        for packed in wanted:
            with drafting(folder / packed) as draft:
                if failures := _fetch_from_any(known, draft, log):
                    raise _unavailable(name, folder, wanted, failures)
    except OSError as error:
        raise _unavailable(name, folder, wanted, [f"cannot write to {folder}: {error.strerror}"]) from error
    log.note(f"downloaded {name} to {folder}")
    return folder


def _addresses(known: KnownData, packed: str) -> list[str]:
    mirrors = [mirror.rstrip("/") for mirror in os.environ.get("NNSPEC_MIRROR", "").replace(",", " ").split()]
    # A mirror may hold the files side by side, or be a copy of a data folder.
    mirrored = [f"{mirror}/{place}{packed}" for mirror in mirrors for place in ("", f"{known.folder}/")]
    return mirrored or [address + packed for address in known.addresses]


def _fetch_from_any(known: KnownData, packed: Path, log: Log) -> list[str]:
    """Leaves the verified files in its folder. Returns what went wrong where, if every address fails."""
    from http.client import HTTPException

    failures = []
    for address in _addresses(known, packed.name):
        try:
            _fetch(address, packed, log)
            _unpack(known, packed)
        except (OSError, HTTPException, ValueError, EOFError, zlib.error, tarfile.TarError) as error:
            failures.append(f"{address}: {error}")
            for leftover in packed.parent.iterdir():
                leftover.unlink()
        else:
            return []
    return failures


def _fetch(address: str, path: Path, log: Log) -> None:
    from urllib.request import urlopen

    with urlopen(address, timeout=_TIMEOUT) as response, path.open("wb") as file:
        size = int(response.headers.get("Content-Length") or 0) or None
        with log.step(f"downloading {path.name}", size) as advance:
            while block := response.read(2**16):
                advance(file.write(block))
                _require_small(file.tell())
        if size and file.tell() < size:
            raise ValueError(f"the connection broke off after {file.tell():,} of {size:,} bytes")


def _require_small(size: int) -> None:
    if size > _LARGEST_FILE:
        raise ValueError("it is far larger than the data set")


def _unpack(known: KnownData, packed: Path) -> None:
    if known.archive:
        with tarfile.open(packed, "r|gz") as archive:
            for member in archive:
                # Only expected names are written, so no member can choose its own path.
                name = PurePosixPath(member.name).name
                wanted = member.isfile() and name in (*known.files, _CLASS_NAMES)
                if wanted and (stream := archive.extractfile(member)):
                    _require_small(member.size)
                    with (packed.parent / name).open("wb") as file:
                        shutil.copyfileobj(stream, file)
        for name, checksum in known.files.items():
            _verify([packed.parent / name], checksum)
    else:
        plain = packed.with_suffix("")
        with gzip.open(packed) as content, plain.open("wb") as file:
            while block := content.read(2**20):
                file.write(block)
                _require_small(file.tell())
        _verify([plain, packed], known.files[plain.name])
    packed.unlink()


def _verify(forms: Sequence[Path], checksum: str) -> None:
    for path in forms:
        with path.open("rb") as file:
            if hashlib.file_digest(file, "md5" if len(checksum) == 32 else "sha1").hexdigest() == checksum:
                return
    raise ValueError(f"{forms[0].name} has the wrong checksum")


def _unavailable(name: str, folder: Path, wanted: Sequence[str], failures: Sequence[str]) -> DataError:
    known = DATASETS[name]
    files = f"{', '.join(known.files)} from {known.archive}" if known.archive else ", ".join(wanted)
    lines = [
        f"{name} is not in {folder}, and could not be downloaded:",
        *(f"  {failure}" for failure in failures),
        f"Put {files} into {folder}, or name another data folder with --data-dir or $NNSPEC_DATA.",
    ]
    if known.archive:
        lines.append("torchvision's edition of it is not read, since loading its pickles could run code.")
    if SAMPLE.startswith(name):
        lines.append(f"--data {SAMPLE} trains on 5,000 of its digits, and needs no download.")
    return DataError("\n".join(lines))
