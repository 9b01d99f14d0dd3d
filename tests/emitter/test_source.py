"""The generated text: clean, short where the spec repeats itself, and safe from what users write."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import nnspec
from nnspec.emitter import emit
from nnspec.emitter.wrapping import WIDTH, wrapped
from nnspec.spec import bundled
from nnspec.validator import resolve
from tests.emitter.wiring import Wiring

PROJECT = Path(__file__).parents[2] / "pyproject.toml"


def source_of(spec):
    return emit(resolve(nnspec.load(spec))).source


def ruff(*options):
    command = [sys.executable, "-m", "ruff", "check", "--no-cache", *options]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr


def test_it_is_clean_under_ruff():
    for name in bundled():
        Path(f"bundled_{name}.py").write_text(source_of(name), encoding="utf-8")
    ruff("--config", PROJECT, ".")
    for seed in range(100):
        if nnspec.check(spec := Wiring(seed).spec()).ok:
            Path(f"random_{seed}.py").write_text(source_of(spec), encoding="utf-8")
    ruff("--isolated", ".")


@pytest.mark.parametrize(
    "layer",
    [
        {"type": "Linear", "out_features": 4},
        {"type": "Linear", "name": "fc${i}", "out_features": "${4 + 2 * i}"},
        {"type": "Residual", "name": "body"},
        {"type": "Gated", "from": ["prev", "input"]},
    ],
)
def test_more_repeats_make_no_more_lines(layer):
    blocks = {
        "Residual": {
            "layers": [{"type": "Linear", "out_features": 4}, {"type": "Add", "from": ["prev", "input"]}]
        },
        "Gated": {
            "inputs": ["x", "gate"],
            "layers": ["LayerNorm", {"type": "Mul", "from": ["prev", "gate"]}],
        },
    }
    specs = [
        {
            "input": [4],
            "layers": ["Tanh", layer | {"repeat": count}],
            "blocks": blocks,
            "init": [{"bias": "ones"}],
        }
        for count in (5, 300)
    ]
    few, many = (source_of(spec).count("\n") for spec in specs)
    assert many == few
    model, summary = nnspec.build(specs[1]), nnspec.summary(specs[1])
    assert sum(p.numel() for p in model.parameters()) == summary.parameters
    assert [model(torch.ones(1, 4)).shape[1]] == [shape[1] for shape in summary.outputs.values()]


def test_an_init_rule_reaches_just_its_parameters():
    block = {"layers": [{"type": "Linear", "name": name, "out_features": 4} for name in ("up", "backup")]}
    layers = [
        {"type": "Block", "name": "body", "repeat": 5},
        {"type": "Linear", "name": "head", "out_features": 4},
    ]
    init = [{"match": ["*.up", "head"], "weight": "ones"}]
    model = nnspec.build({"input": [4], "layers": layers, "blocks": {"Block": block}, "init": init})
    ones = {name for name, parameter in model.named_parameters() if (parameter == 1).all()}
    assert ones == {"head.weight", *(f"body.{index}.up.weight" for index in range(5))}


@pytest.mark.parametrize(
    "text", ['a """ b', 'ends with "', "ends with \\", "two\nlines", "\\N{x} {y}", "word " * 80]
)
def test_a_description_stays_text(text):
    source = source_of({"name": text[:20], "description": text, "input": [4], "layers": ["ReLU"]})
    tree = ast.parse(source)
    assert ast.get_docstring(tree).split() == text.split()
    assert {type(node) for node in tree.body[1:]} == {ast.ImportFrom, ast.ClassDef}


@pytest.mark.parametrize(
    "line",
    [
        f"y = f({', '.join(['argument'] * 20)})",
        f"y = f(a + b for a, b in zip({'x' * 60}, {'y' * 60}))",
        f"y = f('{'(, ' * 20}', \"{'], ' * 20}\")[{'i' * 30}]  # (comment, ",
        f"y = ({' + '.join(['term'] * 30)}) * 2",
        f"a, (b, c) = f(g(({'x' * 90},)), h={{1: [{'2, ' * 50}]}})",
    ],
)
def test_wrapping_keeps_the_meaning(line):
    assert ast.dump(ast.parse(wrapped(line))) == ast.dump(ast.parse(line))
    assert max(map(len, wrapped(line).split("\n"))) <= WIDTH + 10
