"""What is warned of, what is advised, and what `--fix` must leave alone."""

import math
import re
from pathlib import Path

import pytest

import nnspec
from nnspec.graph import dims
from nnspec.spec.expressions import expand
from nnspec.spec.operations import FUNCTIONS, Ratio
from nnspec.validator.scope import Scope
from tests.language.support import conv, layer, linear, only, spec, written

ROOT = Path(__file__).parents[2]
SWAP = layer("Transpose", dim0=1, dim1=2)


@pytest.mark.parametrize(
    "source",
    [
        spec([16, 64], "LayerNorm", SWAP, linear(32), "GELU", linear(16), SWAP, "LayerNorm", linear(8)),
        spec([16, 64], SWAP, linear(32), "GELU", linear(16), SWAP, "LayerNorm"),
        spec([9, 8], linear(6), layer("Unsqueeze", dim=1), conv(4, [3, 6])),
        spec([64, 16, 4], conv(8)),
        spec([32, 32, 3], conv(8, in_channels=32)),
        spec([64, 50, 1], conv(8, [3, 1])),
    ],
)
def test_a_layout_that_is_meant_draws_no_diagnostic(source):
    assert nnspec.check(source).diagnostics == ()


@pytest.mark.parametrize(
    ("source", "severity"),
    [
        (spec([32, 32, 3], conv(32, padding=1)), "error"),
        (spec([32, 32, 3], "BatchNorm2d", conv(8, padding=1)), "error"),
        (spec([8, 8, 1], conv(4)), "error"),
        (spec([6, 6, 3], conv(4, padding=1)), "warning"),
    ],
)
def test_channels_last_is_found(source, severity):
    fault = only(source)
    assert (fault.code, fault.severity) == ("channels-last", severity)


@pytest.mark.parametrize(
    ("source", "advice"),
    [
        (spec([1, 1, 28, 28], conv(4)), "leave the batch out"),
        (spec({"shape": [4], "dtype": "long"}, "Identity"), "int64"),
        (spec([4], linear("width"), params={"width": 3}), "${width}"),
        (spec([4], linear("${a}"), params={"a": "${b}", "b": 2}), "move b up"),
        (spec([4], {"tpye": "ReLU"}), "type"),
        (spec([4], layer("Dropout", p=2)), "a number less than or equal to 1"),
        (spec([4], "ReLU", train={"epochs": 1, "epoch": 2}), "did you mean epochs?"),
        (spec([4], linear(3), init={"bias": 0}), '"constant"'),
        (spec([4], "ReLU", blocks={"Idle": {"layer": []}}), "layers"),
        (spec([4], "Linear", blocks={"Linear": {"layers": [linear(3)]}}), "rename the block"),
        (spec([4], linear(3, name="f${i}", repeat="${n}"), layer("ReLU", from_="f0")), "[params]"),
    ],
)
def test_a_fault_is_reported_once_with_its_advice(source, advice):
    assert advice in only(source).help


def test_a_size_that_works_only_by_broadcasting_is_not_advised():
    fault = only(spec([3, 8, 8], conv(3, name="a"), layer("Add", from_=["a", "input"])))
    assert fault.help == "set padding = 1 on a"


def test_the_input_to_resize_is_the_one_that_the_fault_comes_from():
    layers = [conv(2, 5, from_="picture"), "Flatten", layer("Concat", from_=["prev", "facts"], dim=1)]
    assert (
        "picture = [1, 5, 5]" in only({"inputs": {"facts": [2], "picture": [1, 4, 4]}, "layers": layers}).help
    )


def test_a_reused_layer_is_held_to_its_owner_even_where_the_width_is_written():
    fault = only(spec([4], linear(3, name="a", in_features=4), {"reuse": "a"}))
    assert (fault.code, fault.fix) == ("reuse-mismatch", None)


@pytest.mark.parametrize(
    "text",
    [
        'input = [4]\nlayers = ["${act}"]\nparams = { act = "Rleu" }',
        'input = ["${s}", "${s}", 3]\nparams = { s = 32 }\n'
        'layers = [{ type = "Conv2d", out_channels = 2, kernel_size = 3 }]',
        'input = [4, 4]\nlayers = [{ type = "LayerNorm", normalized_shape = [4, 5] }]',
        'input = [4]\nlayers = ["B", "B"]\nloss = "CrossEntropyLoss"\n'
        'blocks.B.layers = ["LayerNorm", "Softmax"]',
        'extends = "base.toml"',
    ],
)
def test_fix_neither_promises_nor_makes_a_change_that_would_lose_something(text):
    written('input = [4]\nlayers = ["Rleu"]', "base.toml")
    assert only(written(text)).fix is None
    assert nnspec.fix("net.toml") == []
    assert Path("net.toml").read_text() == text


def test_fix_leaves_a_file_alone_whose_fault_comes_from_set():
    text = 'input = [4]\nlayers = ["LayerNorm", "Softmax"]\nloss = "MSELoss"'
    assert only(written(text), set={"loss": "CrossEntropyLoss"}).fix is None
    nnspec.fix(written(text.replace("LayerNorm", "LayerNrom")), set={"loss": "CrossEntropyLoss"})
    assert Path("net.toml").read_text() == text


def test_an_optimizer_below_params_is_not_taken_for_a_param():
    text = 'input = [4]\nlayers = ["LayerNorm"]\n[params]\noptimizer = "SGD"\n'
    assert nnspec.check(written(text + '[optimizer]\ntype = "${optimizer}"')).diagnostics == ()
    assert only(written(text)).code == "misplaced-key"
    nnspec.fix("net.toml")
    assert nnspec.load("net.toml").tree["optimizer"] == "SGD"


@pytest.mark.parametrize(
    "formula", ["int(H * 0.75)", "int(-H / 3)", "ceil(H / -3)", "round(H / -2)", "floor(H / -4)"]
)
def test_a_formula_gives_what_python_does_at_every_size(formula):
    size = expand(f"${{{formula}}}", Scope({"H": dims.axis("H", 8)}))
    for height in range(1, 400):
        assert dims.evaluate(size, {"H": height}) == eval(formula, {**vars(math), "H": height})


def test_a_scaled_size_is_the_floating_point_product_at_every_size():
    for factor in [*(n / 100 for n in range(1, 300)), 1 / 3, 2 / 3, 1 / 49, 2**-0.5]:
        size = dims.scaled(dims.axis("H", 64), factor)
        assert all(
            dims.evaluate(size, {"H": h}) == int(h * factor) for h in (49, 90, 100, 150, 170, 300, 2100)
        )


def test_two_keys_are_never_renamed_to_one():
    text = 'input = [4]\nlayers = [{ type = "Linear", units = 3, out_feature = 4 }]'
    assert nnspec.fix(written(text)) == []
    assert Path("net.toml").read_text() == text


def test_a_size_that_varies_rounds_as_python_does():
    for divisor in (2, 3, 4):
        rounded = FUNCTIONS["round"](Ratio(dims.axis("H", 8), divisor))
        assert all(dims.evaluate(rounded, {"H": size}) == round(size / divisor) for size in range(1, 40))


def test_the_manual_lists_every_diagnostic_code():
    source = "".join(path.read_text() for path in (ROOT / "nnspec").rglob("*.py"))
    raised = set(re.findall(r'(?:Fault\(|Diagnostic\(\s*"error",)\s*"([a-z-]+)"', source))
    table = (ROOT / "docs" / "checking.md").read_text().partition("## Diagnostic codes")[2]
    assert set(re.findall(r"^\| `([a-z-]+)` \|", table, re.MULTILINE)) == raised
