"""`check` and the JSON Schema on [sweep]."""

import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest

import nnspec

MODEL = {
    "input": [4],
    "params": {"width": 8},
    "layers": [{"type": "Linear", "name": "fc", "out_features": "${width}"}],
    "loss": "CrossEntropyLoss",
}
RATE = {"low": 1e-4, "high": 1e-2, "log": True}


@pytest.mark.parametrize(
    "space",
    [
        {"optimizer.lr": RATE, "width": [64, 128, 256]},
        {"optimizer": {"lr": RATE}},
        {"width": {"low": 4, "high": "${width * 2}", "step": 4}},
        {"layers.fc.bias": [True, False], "train.batch_size": [8, 16], "train.seed": [0, 1]},
        {"optimizer": ["SGD", {"type": "Adam", "betas": [0.9, 0.99]}]},
        {"optimizer.type": ["SGD", "RMSprop"], "optimizer.momentum": {"low": 0, "high": 0.9}},
        {"width": [-1, 8]},
    ],
)
def test_a_sound_sweep_passes_both(space):
    spec = MODEL | {"sweep": {"trials": 3, "max_parameters": 1e6, "metric": "val_accuracy", "set": space}}
    assert nnspec.check(spec).diagnostics == ()
    jsonschema.validate(spec, nnspec.schema())


@pytest.mark.parametrize(
    ("sweep", "words", "schema_knows"),
    [
        ({"trails": 3}, "did you mean trials", True),
        ({"trials": 0}, "trials = 0", True),
        ({"set": {"width": []}}, "list of choices", True),
        ({"set": {"width": 8}}, "list of choices", True),
        ({"set": {"width": {"low": 1}}}, "needs high", True),
        ({"set": {"width": {"low": 1, "high": 4, "logg": True}}}, "did you mean log", True),
        ({"set": {"width": {"low": 9, "high": 4}}}, "above high", False),
        ({"set": {"width": {"low": 0, "high": 4, "log": True}}}, "start above 0", False),
        ({"set": {"width": {"low": 1, "high": 4, "log": True, "step": 2}}}, "both log and step", False),
        ({"set": {"width": {"low": 1, "high": float("inf")}}}, "no end", False),
        ({"set": {"optimizer.lr": {"low": 0.1, "high": 1, "step": 1e-320}}}, "too small", False),
        ({"set": {"widht": [1]}}, "did you mean width", False),
        ({"set": {"optimizer.lrr": RATE}}, "did you mean lr", False),
        ({"set": {"train.epoch": [1]}}, "did you mean epochs", False),
        ({"set": {"layers.fc.bais": [True]}}, "did you mean bias", False),
        ({"set": {"data.val_split": [0.1, 0.2]}}, "same validation samples", False),
        ({"set": {"sweep.trials": [1]}}, "no trial reads", False),
        ({"metric": "test_accuracy"}, "validation data", False),
        ({"metric": "acuracy"}, "did you mean accuracy", False),
    ],
)
def test_a_fault_is_named(sweep, words, schema_knows):
    spec = MODEL | {"sweep": sweep}
    (diagnostic,) = nnspec.check(spec).diagnostics
    assert words in str(diagnostic)
    assert jsonschema.Draft202012Validator(nnspec.schema()).is_valid(spec) != schema_knows


def test_a_fault_has_its_line_and_needs_neither_torch_nor_optuna():
    Path("net.toml").write_text('extends = "mlp"\n[sweep.set]\noptimizer.lr = [0.1]\noptimizer.rl = [0.1]\n')
    code = "import nnspec, sys; (fault,) = nnspec.check('net.toml').errors"
    code += "; print(fault.line, {'torch', 'optuna'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "4 set()\n"
