"""Gives a run a folder that no other run has, and keeps other processes out of it."""

from __future__ import annotations

import errno
import itertools
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from nnspec.diagnostics import RunError
from nnspec.drafts import discard_abandoned
from nnspec.runfolder.folder import MANIFEST, RunFolder

_LOCK = ".lock"
_DRAFT = ".starting-"
_DEFAULT_PARENT = Path("runs")


def require_free(path: Path) -> None:
    """A run may start only where nothing would be overwritten."""
    if (folder := RunFolder(path)).exists:
        raise RunError(
            f"{path} already holds a run: choose another --out, or go on with: {folder.resume_command}"
        )
    if path.exists() and not (path.is_dir() and all(map(_is_leftover, path.iterdir()))):
        raise RunError(f"{path} exists and is not an empty folder: choose another --out")


def create(out: Path | None, name: str, fill: Callable[[RunFolder], None]) -> RunFolder:
    """Makes the folder `out`, or else runs/NAME-N. It appears with all that `fill` writes, or not at all."""
    parent = out.parent if out else _DEFAULT_PARENT
    try:
        if out and out.exists():
            return _fill_in_place(RunFolder(out), fill)
        parent.mkdir(parents=True, exist_ok=True)
        with _draft(parent, fill) as draft:
            for path in [out] if out else _numbered(parent, name):
                if _move_if_free(draft, path):
                    return RunFolder(path)
    except OSError as error:
        raise RunError(f"cannot make a run folder in {parent}: {error.strerror or error}") from error
    raise RunError(f"another run has just started in {out}: choose another --out")


@contextmanager
def locked(folder: RunFolder) -> Iterator[None]:
    """The system drops the lock when its process dies, so a killed run leaves none behind."""
    lock = FileLock(folder.own(_LOCK), blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise RunError(f"{folder.path} is in use: another process is training in it") from None
    except OSError as error:
        raise RunError(f"cannot write in {folder.path}: {error.strerror or error}") from error
    try:
        discard_abandoned(folder.path, seconds=0)
        yield
    finally:
        lock.release()


def _is_leftover(path: Path) -> bool:
    """Of a run that was killed as it started."""
    return path.name == _LOCK or path.name.startswith(_DRAFT)


@contextmanager
def _draft(parent: Path, fill: Callable[[RunFolder], None]) -> Iterator[Path]:
    draft = parent / f"{_DRAFT}{os.urandom(4).hex()}"
    draft.mkdir()
    try:
        fill(RunFolder(draft))
        yield draft
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _fill_in_place(folder: RunFolder, fill: Callable[[RunFolder], None]) -> RunFolder:
    """A folder that exists may be a mount point or someone's working folder, so it is not replaced."""
    require_free(folder.path)
    with locked(folder):
        require_free(folder.path)
        with _draft(folder.path, fill) as draft:
            for file in sorted(draft.iterdir(), key=lambda file: file.name == MANIFEST):
                file.rename(folder.path / file.name)
    return folder


def _numbered(parent: Path, name: str) -> Iterator[Path]:
    stem = re.sub(r"[^\w.-]+", "_", name)[:60].strip("._-") or "run"
    taken = (re.fullmatch(rf"{re.escape(stem)}-(\d+)", path.name) for path in parent.iterdir())
    latest = max((int(match[1]) for match in taken if match), default=0)
    return (parent / f"{stem}-{number}" for number in itertools.count(latest + 1))


def _move_if_free(draft: Path, path: Path) -> bool:
    """Renaming onto a folder that holds anything fails, which settles a race between two runs."""
    try:
        draft.rename(path)
    except OSError as error:
        if error.errno not in (errno.EEXIST, errno.ENOTEMPTY):
            raise
        return False
    return True
