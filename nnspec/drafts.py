"""Files that appear whole or not at all."""

from __future__ import annotations

import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PREFIX = ".partial"
_DAY = 24 * 3600


@contextmanager
def drafting(file: Path) -> Iterator[Path]:
    """Gives a path to write, which takes the place of `file` if the block ends well. Raises OSError.

    The draft has the file's name and a folder of its own. Whatever else is written there arrives first.
    """
    with tempfile.TemporaryDirectory(prefix=_PREFIX, dir=file.parent, ignore_cleanup_errors=True) as folder:
        draft = Path(folder, file.name)
        draft.touch()
        # Taken now, since safetensors puts a file there that only its owner may read.
        mode = (file if file.is_file() else draft).stat().st_mode
        yield draft
        for written in sorted(draft.parent.iterdir(), key=lambda path: path == draft):
            with written.open("r+b") as stream:
                os.fsync(stream.fileno())
            written.chmod(mode)
            written.replace(file.with_name(written.name))


def discard_abandoned(folder: Path, seconds: float = _DAY) -> None:
    """Removes the drafts that killed processes left there. A younger one may still be in use."""
    for path in folder.glob(f"{_PREFIX}*"):
        with suppress(OSError):
            if time.time() - path.stat().st_mtime >= seconds:
                shutil.rmtree(path)
