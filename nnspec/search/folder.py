"""A sweep's folder, and what it records of each trial."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import Any, Literal, NamedTuple

from nnspec.runfolder.folder import RunFolder

TERMS = "sweep.json"
STUDY = "study.db"
BEST_SPEC = "best.toml"

State = Literal["complete", "pruned", "failed", "dropped"]


class Terms(NamedTuple):
    """What all trials share, decided when the sweep began."""

    source: str | None
    """None for data that was passed in memory."""
    data_dir: str | None
    fingerprint: str
    weights_folder: str
    """What a path in `train.weights` is relative to."""
    metric: str
    higher_is_better: bool


class Trial(NamedTuple):
    number: int
    state: State
    values: dict[str, Any]
    """What it set, by key or param."""
    score: float | None = None
    """The sweep's metric on the validation data, with the weights that the run kept."""
    parameters: int | None = None
    macs: int | None = None
    epochs: int | None = None
    reason: str | None = None
    """Why it failed or was dropped."""
    sets: dict[str, int] | None = None
    """The params that the data decided."""


class SweepFolder(RunFolder):
    """Written with the same care as a run's folder, and holding one of those for each trial."""

    @property
    def exists(self) -> bool:
        return (self.path / TERMS).is_file()

    @property
    def resume_command(self) -> str:
        return f"nnspec sweep {shlex.quote(str(self.path))}"

    def run_of(self, number: int) -> Path:
        return RunFolder(self.own("trials")).own(str(number))

    def first_run(self) -> Path | None:
        runs = self.path.glob("trials/[0-9]*")
        return min(runs, key=lambda run: (len(run.name), run.name), default=None)

    def terms(self) -> Terms:
        with self.reading(TERMS):
            return Terms(**self.read_sealed(TERMS))

    def write_terms(self, terms: Terms) -> None:
        self.write_sealed(TERMS, terms._asdict())
