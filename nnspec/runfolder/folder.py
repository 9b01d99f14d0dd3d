"""The files of one run. Each is replaced whole or not at all."""

from __future__ import annotations

import csv
import io
import json
import math
import os
import shlex
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from nnspec.diagnostics import RunError
from nnspec.drafts import drafting

FORMAT = 1
Row = dict[str, float]
"""One epoch of the history."""

MANIFEST = "run.json"
SPEC = "spec.toml"
LEARNED = "data.json"
HISTORY = "history.csv"
RESULT = "result.json"
REPORT = "report.html"
START = "start.safetensors"
BEST = "best.safetensors"
LAST = "last.safetensors"
CHECKPOINT = "resume.safetensors"


class Manifest(NamedTuple):
    """What was decided when the run began, and is not decided again."""

    source: str | None
    """The data set's name or path; None for data that was passed in memory."""
    data_dir: str | None
    fingerprint: str
    learned_checksum: str
    spec_digests: dict[str, str]
    plans: dict[str, Any]
    """The lowering, for each kind of device that the run has used."""
    started_from: str | None
    """Where the weights came from that start.safetensors holds."""
    plugins: list[str]
    """The names of their files, only ever shown to the user."""
    versions: dict[str, str]


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)

    @property
    def spec_path(self) -> Path:
        return self.path / SPEC

    @property
    def exists(self) -> bool:
        return (self.path / MANIFEST).is_file()

    @property
    def has_checkpoint(self) -> bool:
        return (self.path / CHECKPOINT).exists()

    @property
    def resume_command(self) -> str:
        return f"nnspec train {shlex.quote(str(self.path))} --resume"

    def manifest(self) -> Manifest:
        if not self.exists:
            cause = f"it has no {MANIFEST}" if self.path.is_dir() else "there is no such folder"
            if self.path.is_file():
                cause = "it is a file; name the folder that `nnspec train` made"
            raise RunError(f"{self.path} is not a run folder: {cause}")
        stored = self.read_sealed(MANIFEST)
        with self.reading(MANIFEST):
            return Manifest(*(stored[field] for field in Manifest._fields))

    def learned(self) -> dict[str, Any]:
        learned = self._read_object(LEARNED)
        with self.reading(LEARNED):
            _verify(learned, self.manifest().learned_checksum)
        return learned

    def result(self) -> dict[str, Any] | None:
        """None until the run has finished."""
        if not (self.path / RESULT).exists():
            return None
        result = self._read_object(RESULT)
        with self.reading(RESULT):
            scores = (score for part in ("val", "test") for score in {**(result[part] or {})}.values())
            _require_numbers([result["epochs"], result["best_epoch"], *filter(None, scores)])
        return result

    def history(self) -> list[Row]:
        with self.reading(HISTORY) as path, path.open(newline="", encoding="utf-8-sig") as file:
            rows = [
                {key: json.loads(cell) for key, cell in row.items() if cell != ""}
                for row in csv.DictReader(file)
            ]
            if any(
                row["epoch"] != number or "train_seconds" not in row for number, row in enumerate(rows, 1)
            ):
                raise ValueError("a row is missing or incomplete")
            _require_numbers(value for row in rows for value in row.values())
            return rows

    def write_manifest(self, manifest: Manifest) -> None:
        self.write_sealed(MANIFEST, manifest._asdict())

    def write_sealed(self, name: str, values: dict[str, Any]) -> None:
        """With the format and a checksum, since a changed value may give a wrong result and no error."""
        self.write_json(name, {"format": FORMAT, **values, "crc32": checksum(values)})

    def read_sealed(self, name: str) -> dict[str, Any]:
        values = self._read_object(name)
        with self.reading(name):
            if (stored := values.pop("format")) > FORMAT:
                raise RunError(
                    f"{self.path} has format {stored}, and this version of nnspec "
                    f"reads up to format {FORMAT}: upgrade nnspec"
                )
            _verify(values, values.pop("crc32"))
        return values

    def own(self, name: str) -> Path:
        """A path to write through. A folder from elsewhere may hold links that lead out of it."""
        if (path := self.path / name).is_symlink():
            raise RunError(f"{path} is a link, and nothing is written outside {self.path}: remove it")
        return path

    def write_json(self, name: str, value: Any) -> None:
        self.write_text(name, json.dumps(value, indent=1, allow_nan=False) + "\n")

    def write_text(self, name: str, text: str) -> None:
        with self.writing(name) as draft:
            draft.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        """Gives a draft, which then takes the file's place."""
        try:
            with drafting(self.path / name) as draft:
                yield draft
        except OSError as error:
            raise RunError(f"cannot write {self.path / name}: {error.strerror or error}") from error

    @contextmanager
    def reading(self, name: str) -> Iterator[Path]:
        """Blames the file for whatever goes wrong in making sense of it."""
        path = self.path / name
        try:
            yield path
        except FileNotFoundError:
            raise RunError(f"{path} is missing") from None
        except OSError as error:
            raise RunError(f"cannot read {path}: {error.strerror or error}") from error
        except KeyError as error:
            raise RunError(f"{path} is damaged: it lacks {error}") from error
        except (ValueError, TypeError, RecursionError, csv.Error) as error:
            raise RunError(f"{path} is damaged: {error}") from error

    def _read_object(self, name: str) -> dict[str, Any]:
        with self.reading(name) as path:
            return {**json.loads(path.read_bytes())}


def checksum(value: Any) -> str:
    """Of JSON's values, however the file lays them out."""
    return f"{zlib.crc32(json.dumps(value).encode()):08x}"


def _verify(value: Any, expected: str) -> None:
    if checksum(value) != expected:
        raise ValueError("its content does not match its checksum")


def _require_numbers(values: Iterable[Any]) -> None:
    if not all(isinstance(value, int | float) for value in values):
        raise ValueError("it has something else where a number belongs")


def extend_history(text: str, row: Row) -> str:
    """The text of the history file with one more epoch. A value that is not defined leaves its cell empty."""
    lines = io.StringIO()
    cells = [value if math.isfinite(value) else "" for value in row.values()]
    csv.writer(lines, lineterminator="\n").writerows([cells] if text else [row, cells])
    return text + lines.getvalue()
