"""The commands that need no data, as real processes."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

import nnspec
from nnspec.builder import build
from nnspec.builder.probe import probe
from nnspec.cli import COMMANDS, make_app
from nnspec.validator import resolve

COUNTS = {
    "mlp": (203_530, 203_264),
    "lenet": (61_706, 416_520),
    "alexnet": (46_764_746, 938_146_176),
    "fashion_cnn": (582_026, 4_267_008),
    "mnist_bn_cnn": (6_508_682, 21_335_040),
    "mnist_four_conv": (121_698, 27_323_968),
    "cifar_cnn": (536_378, 8_048_960),
}


def run(*arguments, python=()):
    command = [sys.executable, *python, "-m", "nnspec", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("name", COUNTS)
def test_the_reference_models_have_their_counts(name):
    summary = nnspec.summary(name)
    assert (summary.parameters, summary.macs) == COUNTS[name]


def test_summary_as_json():
    result = json.loads(run("summary", "lenet", "--set", "classes=5", "--json").stdout)
    first = {"path": "conv1", "type": "Conv2d", "shape": ["N", 6, 28, 28], "parameters": 156, "macs": 117_600}
    assert (result["outputs"], result["layers"][0]) == ({"fc3": ["N", 5]}, first)


@pytest.mark.parametrize(
    "arguments", [["check", "gpt"], ["summary", "unet"], ["graph", "lenet"], ["list"], ["new", "a"]]
)
def test_a_command_imports_no_torch(arguments):
    result = run(*arguments, python=["-X", "importtime"])
    assert result.returncode == 0
    assert not {"torch", "numpy"} & {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}


def test_exit_statuses_and_streams():
    Path("bad.toml").write_text('input = [4]\nlayers = ["Rleu"]\n')
    faulty = run("check", "lenet", "bad.toml", "--json")
    (diagnostic,) = json.loads(faulty.stdout)["diagnostics"]
    assert (faulty.returncode, diagnostic["file"], diagnostic["line"], diagnostic["column"]) == (
        1,
        "bad.toml",
        2,
        11,
    )
    for command in ("summary", "build"):
        result = run(command, "bad.toml")
        assert (result.returncode, result.stdout) == (1, "")
        assert result.stderr.startswith("error[unknown-type]")
    assert run("check", "lenet", "--set", "classes").returncode == 2
    assert run("check", "bad.toml", "--fix").returncode == 0


def test_new_writes_a_spec_that_checks_and_never_overwrites():
    assert run("new", "mine").returncode == 0
    assert nnspec.check("mine.toml").diagnostics == ()
    assert run("new", "mine", "--from", "gpt").returncode == 1
    assert "Conv2d" in Path("mine.toml").read_text()


def test_a_copy_in_another_folder_names_the_same_data():
    Path("old").mkdir()
    Path("old/net.toml").write_text(
        'extends = "mlp"\ndata.source = "rows.csv"\ntrain.weights = "w.safetensors"'
    )
    assert CliRunner().invoke(make_app("new"), ["new", "new/copy", "--from", "old/net.toml"]).exit_code == 0
    copy = nnspec.load("new/copy.toml")
    paths = copy.tree["data"]["source"], copy.tree["train"]["weights"]
    assert (copy.name, *paths) == ("copy", "../old/rows.csv", "../old/w.safetensors")


def test_build_works_outside_a_checkout():
    result = json.loads(run("build", "specs/lenet.toml", "--json").stdout)
    assert (result["parameters"], result["findings"], len(result["signal"])) == (61_706, [], 5)


@pytest.mark.parametrize(
    ("std", "finding"), [(0.01, "activations vanish"), (2.0, "activations explode"), (0.177, None)]
)
def test_build_reports_how_the_signal_fares(std, finding):
    block = {"type": "Sequential", "repeat": 12, "layers": [{"type": "Linear", "out_features": 64}, "ReLU"]}
    init = {"weight": {"type": "normal", "std": std}, "bias": "zeros"}
    graph = resolve(nnspec.load({"input": [64], "layers": [block], "init": init}))
    findings = probe(graph, build(graph, seed=0)).findings
    assert findings[0].startswith(finding) if finding else not findings


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_help_with_an_example(name):
    result = CliRunner().invoke(make_app(name), [name, "--help"])
    assert result.exit_code == 0
    assert "Example" in result.output


def test_graph_is_the_function_and_not_the_package():
    assert callable(nnspec.graph)
