"""`diff` reports the edit that was made, and nothing that only follows from a shift in position."""

import json
import random

import pytest

import nnspec
from tests.exporting.support import command


def linear(width, **more):
    return {"type": "Linear", "out_features": width, **more}


def diff(before, after):
    return nnspec.diff({"input": [4], "layers": before}, {"input": [4], "layers": after})


def paths(result):
    return [[row.path for row in rows] for rows in (result.added, result.removed, result.changed)]


def test_a_spec_is_the_same_as_its_json_twin():
    result = nnspec.diff("lenet", "specs/lenet.json")
    assert paths(result) == [[], [], []]
    assert result.weights.carried == list(nnspec.build("lenet").state_dict())


def test_an_inserted_layer_changes_no_other():
    result = diff(
        [linear(8), "ReLU", linear(8), "ReLU", linear(2)],
        [linear(8), "ReLU", "Dropout", linear(8), "ReLU", linear(2)],
    )
    assert paths(result) == [["2"], [], []]
    assert result.weights.carried == ["0.weight", "0.bias"]
    assert result.weights.moved == {
        "3.weight": "2.weight",
        "3.bias": "2.bias",
        "5.weight": "4.weight",
        "5.bias": "4.bias",
    }


def test_an_inserted_width_changes_only_its_reader():
    result = diff([linear(8), "ReLU", linear(2)], [linear(8), "ReLU", linear(6), "Tanh", linear(2)])
    assert paths(result) == [["2", "3"], [], ["4"]]
    assert result.changed[0].changes == {"in_features": (8, 6)}
    assert (result.weights.reshaped, result.weights.new) == (["4.weight"], ["2.weight", "2.bias"])


@pytest.mark.parametrize(
    ("before", "after", "changes"),
    [
        ("ReLU", "GELU", {"type": ("ReLU", "GELU")}),
        ("Dropout", {"type": "Dropout", "p": 0.1}, {"p": (0.5, 0.1)}),
        ("Dropout", {"type": "Dropout", "p": 0.5}, None),
        (linear(4), linear(4, freeze=True), {"freeze": (False, True)}),
        (linear(4, name="a"), linear(4, name="b"), {"name": ("a", "b")}),
        (linear(4), linear(4, parametrize="orthogonal"), {"parametrize": (None, "orthogonal")}),
        ("Tanh", {"type": "Tanh", "from": "input"}, {"from": (["0"], ["input"])}),
    ],
)
def test_a_change_is_told_in_the_terms_of_the_spec(before, after, changes):
    result = diff([linear(4), before, linear(2)], [linear(4), after, linear(2)])
    assert (result.added, result.removed) == ([], [])
    assert [row.changes for row in result.changed] == ([changes] if changes else [])


def test_a_change_outside_the_arguments_is_found():
    def formula(k):
        block = {"params": {"k": 1}, "layers": [{"type": "Expr", "value": "prev * k"}]}
        return {"input": [4], "layers": [{"type": "B", "k": k}], "blocks": {"B": block}}

    def token(init):
        return [{"type": "Parameter", "shape": [4], "init": init}, {"type": "Add", "from": ["prev", "input"]}]

    frozen = {"extends": "lenet", "edit": {"match": "fc3.bias", "freeze": True}}
    assert [row.changes for row in nnspec.diff("lenet", frozen).changed] == [{"freeze bias": (None, True)}]
    assert [row.changes for row in nnspec.diff(formula(2), formula(3)).changed] == [{"param k": (2, 3)}]
    tokens = [{"input": [4], "layers": token(init)} for init in ("zeros", "ones")]
    assert [list(row.changes) for row in nnspec.diff(*tokens).changed] == [["init"]]


def test_more_repeats_add_their_layers():
    result = nnspec.diff("resnet18", nnspec.load("resnet18", {"layers.4.repeat": 3}))
    added, removed, changed = paths(result)
    assert ({path[:8] for path in added}, removed, changed) == ({"layer1.2"}, [], [])
    assert result.parameters.change == 2 * (64 * 64 * 9 + 2 * 64)


@pytest.mark.parametrize("seed", range(20))
def test_the_rows_add_up_and_carried_weights_load(seed):
    dice = random.Random(seed)

    def layer():
        return dice.choice(["ReLU", "LayerNorm", linear(4), linear(6), linear(4, bias=False)])

    before = [layer() for _ in range(8)]
    after = [new for old in before for new in dice.choice([[old]] * 4 + [[], [layer()], [old, layer()]])]
    result = diff(before, after)
    rows = [*result.added, *result.removed, *result.changed]
    old, new = (nnspec.build({"input": [4], "layers": layers}).state_dict() for layers in (before, after))
    counts = [sum(tensor.numel() for tensor in state.values()) for state in (old, new)]
    assert sum(row.parameters for row in rows) == result.parameters.change == counts[1] - counts[0]
    assert sum(row.macs for row in rows) == result.macs.change
    weights = result.weights
    assert sorted([*weights.carried, *weights.moved, *weights.reshaped, *weights.new]) == sorted(new)
    assert all(
        new[key].shape == old[weights.moved.get(key, key)].shape for key in [*weights.carried, *weights.moved]
    )


def test_the_command(monkeypatch, capsys):
    assert command(monkeypatch, "diff", "lenet", "lenet", "--set-b", "classes=5", "--json") == 0
    result = json.loads(capsys.readouterr().out)
    assert result["parameters"] == {"before": 61706, "after": 61281, "change": -425}
    assert result["changed"][0]["changes"] == {"out_features": {"before": 10, "after": 5}}
    assert result["weights"]["reshaped"] == ["fc3.weight", "fc3.bias"]
    assert command(monkeypatch, "diff", "lenet", "mlp") == 0
    assert "- conv1" in capsys.readouterr().out
    assert command(monkeypatch, "diff", "lenet", "absent.toml") == 1


def test_insertions_into_a_long_repetitive_list_are_all_that_is_found():
    dice = random.Random(0)
    before = dice.choices([linear(4), "ReLU", "Tanh"], k=600)
    after = [new for old in before for new in ([old, "Dropout"] if dice.random() < 0.03 else [old])]
    inserted = [str(index) for index, layer in enumerate(after) if layer == "Dropout"]
    assert paths(diff(before, after)) == [inserted, [], []]
