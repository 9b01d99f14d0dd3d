"""Edits, and layers that are left out."""

import random

import pytest

import nnspec
from tests.language.support import conv, layer, linear, only, spec, written


def widths(source):
    return {row.path: row.shape[1] for row in nnspec.summary(source).layers}


def types(source):
    return [row.type for row in nnspec.summary(source).layers]


@pytest.mark.parametrize(
    ("edits", "expected"),
    [
        ([{"match": ["Linear", "!f.1"], "out_features": 7}], [7, 4, 7]),
        ([{"match": "f.0", "out_features": 7}, {"match": "f", "out_features": 2}], [2, 2, 2]),
        ([{"match": "f", "out_features": 2}, {"match": "f.0", "out_features": 7}], [7, 2, 2]),
        ([{"match": "f", "repeat": 2, "out_features": "${i + 1}"}], [1, 2]),
        ([{"match": "f.0", "if": False}, {"match": "f.2", "out_features": 9}], [4, 9]),
    ],
)
def test_an_edit_reaches_each_copy_of_a_repeat(edits, expected):
    assert list(widths(spec([4], linear(4, name="f", repeat=3), edit=edits)).values()) == expected


def test_edits_on_numbered_siblings():
    edits = [{"match": "f*", "repeat": 4}, {"match": "f1", "if": False}, {"match": "f2", "out_features": 9}]
    assert widths(spec([4], linear(4, name="f${i}", repeat=3), edit=edits)) == {"f0": 4, "f2": 9, "f3": 4}


def test_one_copy_cannot_be_given_a_count():
    source = spec([4], linear(4, name="f", repeat=3), edit={"match": "f.1", "repeat": 2})
    assert "whole repeat" in only(source).help


def test_a_layer_that_is_left_out_does_not_take_the_edit_of_its_position():
    edits = [{"match": "0", "if": False}, {"match": "2", "type": "SiLU"}]
    source = spec([4], layer("Dropout", if_="${0}"), "ReLU", "Tanh", "GELU", edit=edits)
    assert types(source) == ["Tanh", "SiLU"]


def random_layers(dice, path, depth):
    """Layers, and the same with the edits worked in by hand, and those edits."""
    original, edited, edits = [], [], []
    for position in range(dice.randint(2, 4)):
        here = f"{path}{position}"
        if dice.random() < 0.2:
            original.append(layer("Tanh", if_=False))
        if depth and dice.random() < 0.6:
            repeat = dice.choice([{}, {"repeat": 1}])
            before, after, inner = random_layers(dice, f"{here}.0." if repeat else f"{here}.", depth - 1)
            original.append(layer("Sequential", layers=before, **repeat))
            edited.append(layer("Sequential", layers=after, **repeat))
            edits += inner
            continue
        changes = [{"if": False}, {"repeat": 0}, {"out_features": dice.randint(5, 99)}, {"freeze": True}]
        change = dice.choice(changes)
        original.append(linear(4))
        edited.append(linear(4) | change)
        edits.append({"match": here, **change})
    return original, edited, edits


@pytest.mark.parametrize("seed", range(30))
def test_edits_by_position_give_what_editing_the_text_does(seed):
    def weights(source):
        return {path: (p.weight.shape, p.frozen) for path, p in nnspec.check(source).graph.parameters.items()}

    original, edited, edits = random_layers(random.Random(seed), "", depth=2)
    assert nnspec.check(spec([4], *original, edit=edits)).ok
    assert weights(spec([4], *original, edit=edits)) == weights(spec([4], *edited))


@pytest.mark.parametrize(
    ("first", "edit"),
    [
        ([layer("Tanh", name="a"), {"reuse": "a"}], {"match": "a", "if": False}),
        ([layer("Tanh", name="a", if_=False), {"reuse": "a"}, "ELU", "ELU"], {"match": "a", "if": True}),
        ([layer("Tanh", name="a${i}", repeat=2)], {"match": "a*", "repeat": 5}),
        ([layer("Tanh", repeat=1), "ELU"], {"match": "0.0", "if": False}),
        ([layer("Tanh", repeat=2, if_="${i > 5}"), "ELU", "ELU"], {"match": "0", "if": False}),
    ],
)
def test_no_edit_moves_the_positions_that_another_was_written_for(first, edit):
    last = layer("Sequential", layers=[linear(4, name="f")])
    summary = nnspec.summary(
        spec([4], *first, last, linear(4), edit=[edit, {"match": "2.f", "out_features": 9}])
    )
    assert [row.shape[1] for row in summary.layers[-2:]] == [9, 4]


def test_an_exclusion_spares_all_within_a_repeat():
    summary = nnspec.summary({"extends": "resnet18", "edit": {"match": ["ReLU", "!layer4"], "type": "GELU"}})
    assert {row.path.split(".")[0] for row in summary.layers if row.type == "ReLU"} == {"layer4"}


def test_an_edit_freezes_the_layer_whose_type_or_name_it_changes():
    edits = [{"match": "ReLU", "type": "PReLU", "freeze": True}, {"match": "a", "name": "b", "freeze": True}]
    assert nnspec.summary(spec([4], "ReLU", linear(2, name="a"), linear(1), edit=edits)).trainable == 3


def test_an_edit_finds_a_copy_that_is_named_by_a_number():
    source = spec([4], linear(4, name="${i + 1}", repeat=2), edit={"match": "1", "out_features": 9})
    assert widths(source) == {"1": 9, "2": 4}


@pytest.mark.parametrize("value", ["${2 * k}", ["${k}", "${k}"]])
def test_an_override_that_uses_a_later_param_survives_being_written(value):
    base = spec([1, 9, 9], conv(1, "${size}"), params={"size": 1, "k": 2})
    written(nnspec.load(base).to_toml(), "base.toml")
    side = 6 if isinstance(value, str) else 8
    for changed in (
        nnspec.load(base, {"size": value}),
        nnspec.load({"extends": "base.toml", "params": {"size": value}}),
    ):
        assert nnspec.summary(written(changed.to_toml())).outputs == {"0": ["N", 1, side, side]}


@pytest.mark.parametrize(("word", "count"), [("no", 1), ("OFF", 1), ("FALSE", 1), ("yes", 2)])
def test_a_switch_is_not_set_to_text(word, count):
    source = spec([4], "Tanh", layer("ReLU", if_="${act}"), params={"act": True})
    assert len(nnspec.summary(source, set={"act": word}).layers) == count


def test_an_edit_matches_a_type_that_an_expression_gives():
    edit = {"match": "ReLU", "type": "GELU"}
    source = spec([4], "ReLU", layer("${act}", if_="${1}"), params={"act": "relu"}, edit=edit)
    assert types(source) == ["GELU", "GELU"]


@pytest.mark.parametrize(("first", "norm"), [(True, "BatchNorm1d"), (False, "LayerNorm")])
def test_layers_that_exclude_each_other_may_share_a_name(first, norm):
    norms = [layer("BatchNorm1d", name="n", if_=first), layer("LayerNorm", name="n", if_=not first)]
    source = spec([4], *norms, layer("Add", from_=["n", "input"]))
    assert nnspec.check(source).diagnostics == ()
    assert types(source) == [norm, "Add"]


def test_the_input_of_a_layer_that_is_left_out_matters_only_where_its_name_is_read():
    absent = layer("Add", name="z", from_=["nowhere", "input"], if_=False)
    assert nnspec.check(spec([4], "ReLU", absent)).diagnostics == ()
    assert "nowhere" in only(spec([4], absent, layer("ReLU", from_="z"))).message


def test_what_reuses_a_layer_that_is_left_out_is_left_out():
    assert types(spec([4], layer("LayerNorm", name="n", if_=False), "ReLU", {"reuse": "n"})) == ["ReLU"]


@pytest.mark.parametrize("condition", ["${depth} > 2", "false", "depth > 2"])
def test_text_is_no_condition(condition):
    assert only(spec([4], layer("ReLU", if_=condition), params={"depth": 1})).code == "bad-value"


def test_an_override_that_nothing_uses_is_a_warning():
    misspelled = only({"extends": "lenet", "params": {"clases": 5}})
    assert (misspelled.severity, misspelled.help) == ("warning", "did you mean classes?")
    idle = spec([4], linear(3), params={"classes": 3})
    assert nnspec.check(idle).diagnostics == ()
    assert only(idle, set={"classes": 5}).code == "unused"


def test_a_param_may_read_the_shape_of_the_input():
    params = {"side": 4, "width": "${input.shape[1]}", "twice": "${2 * width}"}
    assert widths(spec(["${side}"], linear("${twice}", name="f"), params=params)) == {"f": 8}
    assert only(spec(["${input.shape[1]}"], "ReLU")).code == "unknown-name"
