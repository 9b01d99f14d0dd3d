"""format-1 is a sweep that version 0.1.0 began: its study as SQL, and of its one trial the manifest."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import nnspec

STORED = Path(__file__).with_name("format-1")


@pytest.mark.parametrize("spec", ["sweep", "net.toml"])
def test_a_stored_sweep_goes_on_with_the_model_that_it_began_with(spec):
    shutil.copytree(STORED, "sweep")
    shutil.copy(STORED / "spec.toml", "net.toml")
    with closing(sqlite3.connect("sweep/study.db")) as study:
        study.executescript((STORED / "study.sql").read_text(encoding="utf-8"))
    sweep = nnspec.sweep(spec, out="sweep", resume=True, trials=2, progress=False)
    assert sorted(trial.values["optimizer.lr"] for trial in sweep.trials) == [0.001, 0.002]
    added = max(sweep.trials, key=lambda trial: trial.number)
    # That version read `pi` as the number, also beside a layer of that name.
    meant = {"layers.2.value": "prev * math.pi", **added.values}
    assert added.score == pytest.approx(
        nnspec.train("net.toml", set=meant, progress=False).result["val"]["loss"]
    )
    assert nnspec.sweep("sweep", progress=False).trials == sweep.trials
