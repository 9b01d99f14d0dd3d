import pytest

import nnspec
from nnspec.api.diagrams import graph
from nnspec.diagram import DiagramError
from nnspec.diagram.scene import Wire, leaves
from nnspec.diagram.wording import TIMES, amount
from tests.diagram.models import blemishes, by_key, linear, texts


def repeated(count, inner, *after, **keys):
    layers = [{"type": "Unit", "name": "units", "repeat": count, "n": "${i}", **keys}, *after]
    return {"input": [8], "layers": layers, "blocks": {"Unit": {"params": {"n": 0}, "layers": inner}}}


def folds(spec):
    return [node.times for node in graph(spec, depth=9).figure.view.nodes if node.role == "block"]


def test_a_card_says_what_matters():
    words = texts(graph("lenet"))
    expected = [
        "Conv2d",
        "conv1",
        f"out 6, 5{TIMES}5",
        "156",
        f"6{TIMES}28{TIMES}28",
        "ReLU",
        "CrossEntropyLoss",
    ]
    assert set(expected) <= set(words)
    assert any(word.startswith("61,706 parameters") for word in words)


@pytest.mark.parametrize(
    ("count", "text"), [(999, "999"), (2416, "2.42k"), (999_600, "1M"), (25_557_032, "25.6M")]
)
def test_amounts(count, text):
    assert amount(count) == text


def test_equal_copies_fold():
    assert folds(repeated(12, [linear()])) == [12]
    assert {f"{TIMES} 12", "72 each"} <= set(texts(graph(repeated(12, [linear()]))))


@pytest.mark.parametrize(
    "inner",
    [
        [linear(bias="${n > 0}")],
        [linear(freeze="${n == 0}")],
        [linear(), {"type": "ReLU", "if": "${n == 0}"}],
        [linear(name="a"), linear(name="b"), {"type": "Add", "from": ["b", "${'a' if n else 'input'}"]}],
    ],
)
def test_a_copy_that_differs_stands_alone(inner):
    assert folds(repeated(4, inner)) == [1, 3]


def test_a_copy_that_something_else_reads_ends_its_run():
    assert folds(repeated(5, [linear()], {"type": "Add", "from": ["units", "units.1"]})) == [2, 3]
    inner = [linear(name="a"), linear()]
    assert folds(repeated(5, inner, {"type": "Add", "from": ["units", "units.2.a"]})) == [2, 1, 2]


def test_many_variants_fold_to_their_range():
    diagram = graph(repeated(8, [linear("${8 + n}", name="a", bias="${n < 7}")]))
    assert by_key(diagram)["units.0.a"].detail == "out 8…15, bias true/false"
    assert by_key(diagram)["output:units"].detail == "15"


def test_folding_accounts_for_every_layer():
    for name in ("resnet50", "densenet121", "efficientnet_b0", "vit_b_16"):
        diagram = graph(name)
        drawn = [module.path for node in leaves(diagram.figure.nodes) for module in node.modules]
        assert sorted(drawn) == sorted(call.path for call in diagram.figure.graph.calls)


def test_named_siblings_fold():
    assert [node.times for node in by_key(graph("densenet121")).values() if node.times > 1] == [6, 12, 24, 16]


def test_depth():
    spec = repeated(2, ["ReLU", {"type": "Sequential", "name": "inner", "layers": [linear(name="deep")]}])
    assert ["deep" in texts(graph(spec, depth=depth)) for depth in (1, 2, 3)] == [False, False, True]


def test_skips_and_shared_weights_are_marked():
    layers = [
        linear(name="a"),
        {"reuse": "a", "name": "again"},
        linear(name="tied", tie={"weight": "a.weight"}),
        {"type": "Add", "name": "sum", "from": ["a", "tied"]},
    ]
    nodes = by_key(graph({"input": [8], "layers": layers}))
    assert [nodes[key].badge for key in ("a", "again", "tied", "sum")] == ["A", "A", "A", ""]
    assert (nodes["again"].notes, nodes["tied"].notes) == (
        ("same weights as a",),
        ("weight tied to a.weight",),
    )
    assert list(nodes["sum"].inputs.values()) == [Wire.SKIP, Wire.FLOW]


@pytest.mark.parametrize("style", ["blocks", "volumes"])
@pytest.mark.parametrize(
    "fault", [linear(in_features=400), {"type": "Linnear"}, linear(**{"from": "nowhere"})]
)
def test_a_fault_is_marked(fault, style):
    layers = [linear(name="good"), fault | {"name": "bad"}, linear(name="later")]
    diagram = graph({"input": [8], "layers": layers}, style=style)
    assert not diagram.ok
    assert [node.role for node in by_key(diagram).values() if node.modules][:2] == ["layer", "fault"]
    assert {"good", "bad", "later"} <= set(texts(diagram))
    assert style == "volumes" or blemishes(diagram) == []


@pytest.mark.parametrize(
    "spec", [{}, {"input": [8]}, {"layers": ["ReLU"]}, {"input": "x", "layers": [3, {}]}]
)
def test_a_spec_with_nothing_understood_still_draws(spec):
    for diagram in (graph(spec), graph(spec, style="volumes"), graph(spec, depth=0)):
        assert all(diagram.render(format) for format in ("svg", "dot", "mmd", "html"))
        assert any("fault" in text for text in texts(diagram))


@pytest.mark.parametrize("type", ["", " \t"])
def test_a_blank_type_still_draws(type):
    spec = {"input": [4], "layers": [{"type": "Linear"}, {"type": type}, type]}
    assert ">?</text>" in nnspec.graph(spec).svg()


def test_layers_of_one_name_still_draw():
    twin = {"type": "Sequential", "name": "twin", "layers": [linear(), linear()]}
    diagram = graph({"input": [8], "layers": [twin, twin, {"reuse": "twin"}, {"reuse": "twin"}]})
    assert not diagram.ok
    assert "twin" in texts(diagram)


@pytest.mark.parametrize("options", [{"depth": -1}, {"theme": "pink"}, {"style": "3d"}, {"direction": "in"}])
def test_wrong_options_are_refused(options):
    with pytest.raises(DiagramError, match=next(iter(options))):
        graph("lenet", **options)
