"""The spec of a run of version 0.1.0 means what it meant. The expected values are what that version gave."""

import json

import pytest
import torch

import nnspec
from tests.language.support import layer, linear, only, spec, written


def run_of(version, source):
    written(nnspec.load(source).to_toml(), "spec.toml")
    written(json.dumps({"versions": {"nnspec": version}}), "run.json")
    return "."


def body(*layers, **more):
    return layer("Sequential", layers=list(layers), **more)


REMOVE = {"match": "0", "if": False}


@pytest.mark.parametrize(
    ("layers", "edits", "then", "now"),
    [
        (
            ["ReLU", body("ReLU", name="a", repeat=1), body("ReLU", name="b")],
            [{"match": ["ReLU", "!a", "!b"], "type": "ELU"}],
            ["ELU", "ELU", "ReLU"],
            ["ELU", "ReLU", "ReLU"],
        ),
        (
            ["Tanh", body("ReLU"), body("SiLU")],
            [REMOVE, {"match": "1.0", "type": "ELU"}],
            ["ReLU", "ELU"],
            ["ELU", "SiLU"],
        ),
    ],
)
def test_edits_reach_the_layers_that_they_reached(layers, edits, then, now):
    def types(source):
        return [row.type for row in nnspec.summary(source).layers]

    source = spec([4], *layers, edit=edits)
    assert types(run_of("0.1.0", source)) == then
    assert types(written(nnspec.load(".").to_toml(), "copy.toml")) == then
    assert types(run_of(nnspec.__version__, source)) == now


def test_the_same_weights_stay_frozen():
    source = spec([4], "Tanh", linear(2), linear(1), edit=[REMOVE, {"match": "1", "freeze": True}])
    assert nnspec.summary(run_of("0.1.0", source)).trainable == 10
    assert nnspec.summary(source).trainable == 3


@pytest.mark.parametrize(
    ("formula", "then", "now"),
    [("input * pi", 2 * torch.pi, 4), ("input * (k or 1)", 2, 6), ("input # twice\n + input", 2, 4)],
)
def test_a_formula_gives_what_it_gave(formula, then, now):
    source = spec([1], layer("Identity", name="pi"), layer("Expr", value=formula), params={"k": 3})
    two = torch.full((1, 1), 2.0)
    assert nnspec.build(run_of("0.1.0", source))(two).item() == pytest.approx(then)
    assert nnspec.build(source)(two).item() == now


@pytest.mark.parametrize(
    ("params", "code"),
    [({"w": "${2 * k}", "k": 3}, "unknown-name"), ({"w": 6, "optimizer": "SGD"}, "misplaced-key")],
)
def test_params_that_are_refused_today_open(params, code):
    source = spec([4], linear("${w}"), params=params)
    assert nnspec.summary(run_of("0.1.0", source)).parameters == 30
    assert only(source).code == code


def test_an_idle_param_that_could_not_stand_at_the_top_stays_valid():
    assert nnspec.check(spec([4], "ReLU", params={"init": "xavier", "train": "a.csv"})).ok
