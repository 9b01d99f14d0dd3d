"""Which files an export may replace: an earlier export, but nothing that cannot be made again."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from pathlib import Path

from nnspec.diagnostics import NnspecError
from nnspec.runfolder import folder
from nnspec.spec.reading import SUFFIXES

_RUN_TEXTS = (folder.MANIFEST, folder.SPEC, folder.LEARNED, folder.RESULT)
_RUN_WEIGHTS = (folder.BEST, folder.LAST, folder.START, folder.CHECKPOINT)


def require_replaceable(file: Path, sources: Sequence[Path]) -> None:
    if file.is_dir():
        raise NnspecError(f"{file} is a folder; name a file")
    if file.exists() and any(source.exists() and file.samefile(source) for source in sources):
        raise NnspecError(f"{file} is one of the files that this export is made from; choose another name")
    is_reserved = file.name.lower().replace(".loss.", ".") in (*_RUN_TEXTS, *_RUN_WEIGHTS)
    if is_reserved and folder.RunFolder(file.parent).exists:
        raise NnspecError(f"{file} is one of the files that a run keeps; choose another name")


def signed(source: str) -> str:
    return f"# Exported from a spec; checksum {zlib.crc32(source.encode()):08x}.\n{source}"


def is_handwork(file: Path, draft: Path) -> bool:
    """A spec carries no checksum, so any that differs from its replacement may hold someone's edits."""
    if file.suffix.lower() not in (".py", *SUFFIXES) or not file.is_file() or not file.stat().st_size:
        return False
    if file.suffix.lower() != ".py":
        return file.read_bytes() != draft.read_bytes()
    text = file.read_text(encoding="utf-8", errors="replace")
    return text != signed(text.partition("\n")[2])
