"""A run folder of format 1, which every later version must open and resume.

`python -m tests.runner.test_stored_format` wrote it. For a new format, add a folder and keep this one.
"""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

import nnspec
from tests.runner import interruptions
from tests.runner.support import NORMED, blobs, fit, spec, timeless

STORED = Path(__file__).parent / "format-1"


def test_it_opens_predicts_and_resumes():
    shutil.copytree(STORED, "stored")
    expected, samples = (
        json.loads(Path("stored/expected.json").read_text()),
        load_file("stored/samples.safetensors"),
    )
    data = samples["x"], samples["y"]
    rows = nnspec.load_run("stored/run").predict(data[0])
    assert [row["prediction"] for row in rows] == expected["predictions"]
    assert [row["probability"] for row in rows] == pytest.approx(expected["probabilities"], abs=1e-5)
    run = fit("stored/run", data, resume=True)
    assert timeless(run.history) == [pytest.approx(row, abs=1e-5) for row in expected["history"]]


def test_a_run_of_the_first_release_resumes_as_the_model_that_it_was(monkeypatch):
    inner = {"type": "Sequential", "name": "body", "repeat": 1, "layers": ["Tanh"]}
    layers = [{"type": "Linear", "out_features": 8}, "Tanh", inner, {"type": "Linear", "out_features": 3}]
    edit = {"match": ["Tanh", "!body"], "type": "ELU"}
    data = blobs(40)
    whole = fit(spec(layers, edit=edit | {"match": "Tanh"}), data)
    assert "stored_by" not in nnspec.load(whole.path).tree
    monkeypatch.setattr("nnspec.runner.session.__version__", "0.1.0")
    fit(spec(layers, edit=edit, stored_by="0.1.0"), data, out="old", epochs=1)
    resumed = fit(spec(layers, edit=edit), data, out="old", resume=True)
    assert timeless(resumed.history) == [pytest.approx(row, abs=1e-6) for row in timeless(whole.history)]


if __name__ == "__main__":
    x, y = blobs(40)
    written = spec(
        NORMED, data={"val_split": 0.2}, optimizer={"type": "Adam", "lr": 0.01}, scheduler="CosineAnnealingLR"
    )
    with interruptions.ctrl_c_in_step(pytest.MonkeyPatch(), 6), pytest.raises(KeyboardInterrupt):
        fit(written, (x, y), out=STORED / "run")
    answers = nnspec.load_run(STORED / "run").predict(x)
    known = {"history": timeless(fit(written, (x, y), out=STORED / "whole").history)}
    known |= {"predictions": [row["prediction"] for row in answers]}
    known |= {"probabilities": [row["probability"] for row in answers]}
    shutil.rmtree(STORED / "whole")
    (STORED / "expected.json").write_text(json.dumps(known))
    save_file({"x": x, "y": y.to(torch.int64)}, STORED / "samples.safetensors")
