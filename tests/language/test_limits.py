"""A model past a limit is refused before it is expanded, and one at the limit is not."""

import pytest
import tomli

import nnspec
from nnspec.spec import limits, positions
from nnspec.validator import tally
from nnspec.validator.tally import Tally
from tests.language.support import layer, linear, only, spec, written


def copies(count, *layers, **more):
    return layer("Sequential", repeat=count, layers=list(layers), **more)


def doubling(second):
    blocks = {f"B{n + 1}": {"layers": [layer(f"B{n}", name="a"), second(f"B{n}")]} for n in range(40)}
    return spec([4], "B40", blocks={"B0": {"layers": ["ReLU"]}, **blocks})


DESCENT = layer("B", depth="${depth - 1}", if_="${depth > 0}")


@pytest.mark.parametrize(
    "source",
    [
        spec([4], copies("${n}", layer("ReLU", repeat="${n}")), params={"n": 10_000}),
        spec([4], copies(10_000, layer("ReLU", repeat=10_000, if_="${i >= 0}"), if_="${i >= 0}")),
        spec([4], copies(10_000, layer("ReLU", repeat="${i}"))),
        spec([4], copies(10_000, copies(10_000))),
        spec([4], copies(10_000, layer("ReLU", repeat=20)), "ReLU"),
        spec([3, 4], layer("TransformerEncoder", nhead=1, num_layers=10_000, repeat=10_000)),
        spec([4], "B", blocks={"B": {"params": {"depth": 40}, "layers": ["ReLU", DESCENT, DESCENT]}}),
        doubling(lambda name: name),
        doubling(lambda _: {"reuse": "a"}),
    ],
)
def test_too_many_layers_are_refused_before_any_is_expanded(source):
    report = nnspec.check(source)
    assert [diagnostic.code for diagnostic in report.diagnostics] == ["limit"]
    assert report.graph.calls == ()


WIDTH = "${prev.shape[1]}"
INNER = layer("ReLU", repeat=WIDTH)
TREE = {"B": {"params": {"depth": 1}, "layers": ["ReLU", DESCENT, DESCENT]}}
MORE_COPIES = [{"match": "a", "repeat": 1000}, {"match": "ReLU", "repeat": 1000}]


@pytest.mark.parametrize(
    "source",
    [
        spec([1000], copies(WIDTH, INNER)),
        spec([1000], copies(WIDTH, linear("${i + 1}"), layer("ReLU", repeat=1000))),
        spec([1000], copies(1000, layer("Dropout", p="${i / 1000}"), INNER)),
        spec([1000], copies(1000, linear("${prev.shape[1] + 1}"), INNER, name="part${i}")),
        spec([4], copies(1000, layer("ReLU", repeat=1000), if_="${prev.shape[1] > 1}")),
        spec([4], copies(10_000, layer("ReLU", repeat=1000, if_="${i < 0}"))),
        spec([40], layer("B", depth=WIDTH), blocks=TREE),
        spec([4], copies(2, layer("ReLU", repeat=2), name="a"), edit=MORE_COPIES),
        spec([4], *[layer("Sequential", layers=["ReLU"] * 70_000)] * 3),
    ],
)
def test_a_refusal_takes_a_small_part_of_the_work_that_the_limit_allows(monkeypatch, source):
    steps, add_step = [], Tally.add_step
    monkeypatch.setattr(Tally, "add_step", lambda *arguments: steps.append(add_step(*arguments)))
    assert only(source).code == "limit"
    assert len(steps) < limits.LAYERS / 50


@pytest.mark.parametrize(
    "source",
    [
        spec([100], *[INNER] * 2001),
        doubling(lambda name: layer(name, if_="${prev.shape[1] > 0}")),
        spec([4], layer("B", depth=40), blocks=TREE, edit={"match": "ReLU", "type": "GELU"}),
    ],
)
def test_many_small_parts_are_refused_before_most_are_expanded(monkeypatch, source):
    monkeypatch.setattr(tally, "_LOOK_AHEAD_FROM", 500)
    report = nnspec.check(source)
    assert [diagnostic.code for diagnostic in report.diagnostics] == ["limit"]
    assert len(report.graph.calls) <= 500


@pytest.mark.parametrize(("edit", "layers"), [([], 33), ([{"match": "3.0", "if": False}], 28)])
def test_a_block_counts_for_what_it_is_at_each_use(monkeypatch, edit, layers):
    blocks = {"B": {"params": {"width": 5}, "layers": [INNER, linear("${width}")]}}
    source = spec([9], "B", "B", layer("B", width=5), "B", linear(3), "B", blocks=blocks, edit=edit)
    monkeypatch.setattr(limits, "LAYERS", layers)
    monkeypatch.setattr(tally, "_LOOK_AHEAD_FROM", 0)
    assert len(nnspec.summary(source).layers) == layers
    monkeypatch.setattr(limits, "LAYERS", layers - 1)
    assert nnspec.check(source).graph.calls == ()


@pytest.mark.parametrize(
    ("parts", "edit", "layers"),
    [
        ([INNER, linear("${prev.shape[1] // 2 + 1}")], [], 41 + 22 + 12 + 7 + 5 + 4 + 3 * 14),
        ([INNER, linear("${40 if i < 2 else 1}")], [], 3 * 41 + 17 * 2),
        ([INNER, linear(WIDTH, name="f")], [{"match": "0.2.f", "out_features": 1}], 3 * 41 + 17 * 2),
    ],
)
def test_copies_that_shrink_are_not_judged_by_the_first(monkeypatch, parts, edit, layers):
    monkeypatch.setattr(limits, "LAYERS", layers)
    source = spec([40], copies(20, *parts), edit=edit)
    assert len(nnspec.summary(source).layers) == layers
    monkeypatch.setattr(limits, "LAYERS", layers - 1)
    assert only(source).code == "limit"


PADDED = 'input = [4]\nlayers = ["ReLU"]\n' + "#" * limits.LARGE_TEXT + "\n[params]\na = "


@pytest.mark.parametrize(
    "value",
    [
        "[" + "1," * 100_001 + "]",
        "[" + '["]"],' * 100_002 + "]",
        "[" * 200 + "]" * 200,
        str(2**63),
        "9" * 9999,
        "0x" + "f" * 100_000,
        "[[]," * 200 + "]" * 200,
        repr("x" * 100_001),
    ],
    ids=lambda text: text[:6],
)
def test_a_large_file_past_a_limit_is_refused_unparsed(monkeypatch, value):
    monkeypatch.delattr(tomli, "loads")
    monkeypatch.delattr(positions, "Spans")
    assert only(written(PADDED + value)).code == "limit"


@pytest.mark.parametrize(
    "value",
    [
        "[" + "1," * 100_000 + "]",
        f"[{2**63 - 1}, 0.{'1' * 30}, {'1' * 30}.0, '{'9' * 30}'] # {'9' * 30}",
        '"' + "\\t" * 60_000 + '"',
        "['[" + "," * 60_000 + "', '''\n" + "," * 60_000 + "''']",
    ],
    ids=lambda text: text[:6],
)
def test_a_large_file_within_the_limits_is_read(value):
    assert nnspec.load(written(PADDED + value)).tree["params"]["a"] == tomli.loads(f"a = {value}")["a"]


@pytest.mark.parametrize(
    "params",
    [
        {"a": "x" * 99_999, "b": "${a}" * 25_000},
        {"p0": [1], **{f"p{n + 1}": [f"${{p{n}}}"] * 2 for n in range(60)}},
    ],
)
def test_params_cannot_multiply_each_other_past_the_limit(params):
    assert "100,000 elements" in only(spec([4], "ReLU", params=params)).message


@pytest.mark.parametrize("condition", ["${len(a[0][:])}", "${a == a}", "${a}"])
def test_all_work_on_a_long_list_counts(condition):
    source = spec([4], layer("ReLU", if_=condition, repeat=10_000), params={"a": "${[[1] * 99999]}"})
    assert "steps" in only(source).message


@pytest.mark.parametrize("count", [10, "${prev.shape[1]}"])
def test_the_limit_on_layers_is_exact(monkeypatch, count):
    monkeypatch.setattr(limits, "LAYERS", 100)
    full = copies(10, layer("ReLU", repeat=count), layer("Tanh", if_=False))
    assert len(nnspec.summary(spec([10], full)).layers) == 100
    assert only(spec([10], full, "ReLU")).code == "limit"


def test_a_repeat_cannot_multiply_the_work_of_an_expression_without_end():
    fault = only(spec([4], linear("${sum([1] * 99999 + [i])}", repeat=10_000)))
    assert (fault.code, "steps" in fault.message) == ("limit", True)


def test_a_very_long_dotted_key_is_refused_at_its_line():
    fault = only(written("input = [4]\n" + "a." * 900 + "b = 1"))
    assert (fault.code, fault.line) == ("limit", 2)
