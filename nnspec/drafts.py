"""Files that appear whole or not at all."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PREFIX = ".partial"
"""Begins the name of a draft's folder, which only a killed process leaves behind."""


@contextmanager
def drafting(file: Path) -> Iterator[Path]:
    """Gives a path to write, which takes the place of `file` if the block ends well. Raises OSError.

    The draft has the file's name and a folder of its own. Whatever else is written there arrives first.
    """
    with tempfile.TemporaryDirectory(prefix=PREFIX, dir=file.parent, ignore_cleanup_errors=True) as folder:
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
