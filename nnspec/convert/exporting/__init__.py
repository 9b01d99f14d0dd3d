"""Writes a spec or a run as a file that other tools read. Only the formats that need torch import it."""

from __future__ import annotations

from importlib import import_module
from pathlib import Path

from nnspec.convert.exporting.replacing import is_handwork, require_replaceable
from nnspec.convert.exporting.subject import Subject
from nnspec.diagnostics import NnspecError
from nnspec.drafts import drafting

_WRITERS = {
    ".py": "python_source",
    ".onnx": "onnx_model",
    ".pt2": "program",
    ".safetensors": "weights",
    ".json": "spec_text",
    ".toml": "spec_text",
}
"""Each module's `write` takes the subject and the path of a draft, and may put more files beside it."""

FORMATS = tuple(_WRITERS)

__all__ = ["FORMATS", "Subject", "write"]


def write(subject: Subject, file: Path, force: bool = False) -> list[Path]:
    """The files written, `file` first. Nothing is replaced unless all of them are complete."""
    if file.suffix.lower() not in FORMATS:
        raise NnspecError(f"the ending of {file} names no format; use one of {' '.join(FORMATS)}")
    try:
        require_replaceable(file, subject.sources)
        file.parent.mkdir(parents=True, exist_ok=True)
        with drafting(file) as draft:
            import_module(f"{__name__}.{_WRITERS[file.suffix.lower()]}").write(subject, draft)
            companions = [file.with_name(each.name) for each in draft.parent.iterdir() if each != draft]
            for companion in companions:
                require_replaceable(companion, subject.sources)
            if not force and is_handwork(file, draft):
                raise NnspecError(f"{file} may hold edits made by hand; choose another name, or use --force")
    except OSError as error:
        raise NnspecError(f"cannot write {file}: {error.strerror or error}") from error
    return [file, *companions]
