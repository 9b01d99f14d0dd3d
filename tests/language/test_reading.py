"""Files as people save them, expressions, the limits, and mutated specs."""

import random
import tomllib

import numpy as np
import pytest

import nnspec
from nnspec.diagnostics import Origin
from nnspec.graph import dims
from nnspec.spec import bundled, locate
from nnspec.spec.reading import read_source
from tests.language.support import layer, linear, only, spec, written

LENET = bundled()["lenet"].read_text()


@pytest.mark.parametrize(
    "content",
    [
        LENET.encode("utf-8-sig"),
        LENET.replace("\n", "\r\n").encode(),
        LENET.replace("conv1", "\u5377\u79ef").replace("fc1", "caf\u00e9").encode(),
        LENET.replace('"Conv2d"', '"CONV2D"').replace('"ReLU"', "'relu'").encode(),
        LENET.replace('{ type = "Linear",', '{\n type = "Linear",\n').encode(),
    ],
)
def test_a_saved_file_reads_like_a_clean_one(content):
    assert nnspec.summary(written(content)).parameters == 61_706


@pytest.mark.parametrize(
    ("name", "content", "code", "line"),
    [
        ("a.toml", LENET.encode("utf-16"), "encoding", 1),
        ("a.toml", "input = [4]\r\nlayers = [True]", "syntax", 2),
        ("a.toml", "input = [4]\ninput = [4]", "duplicate-key", 2),
        ("a.json", '{"input": [4],\n"input": [4]}', "duplicate-key", 2),
        ("a.json", '{"input":\n[NaN]}', "bad-value", 2),
        ("a.json", '{"input": [4],\n}', "syntax", 2),
        (
            "a.toml",
            'input = [4]\n[[layers]]\ntype = "ReLU"\n[[layers]]\ntype = "Tanh"\nx = 1',
            "unknown-key",
            6,
        ),
    ],
)
def test_a_faulty_file_names_the_line(name, content, code, line):
    fault = only(written(content, name))
    assert (fault.code, fault.line) == (code, line)


@pytest.mark.parametrize(
    ("content", "cause"), [(f"```toml\n{LENET}```", "Markdown"), (LENET.replace("\n", "\r"), "CR alone")]
)
def test_a_file_that_was_pasted_or_saved_wrongly_names_the_cause(content, cause):
    assert cause in only(written(content)).help


@pytest.mark.parametrize("name", bundled())
def test_a_spec_survives_being_written_as_toml_and_json(name):
    original = nnspec.load(name)
    assert tomllib.loads(original.to_toml()) == original.to_dict()
    assert nnspec.load(written(original.to_json(), "copy.json")).to_dict() == original.to_dict()


def test_a_dict_may_hold_numpy_values():
    source = spec(np.array([2, 4]), linear(np.int64(3)), layer("Dropout", p=np.float32(0.5)))
    assert nnspec.load(source).tree == spec([2, 4], linear(3), layer("Dropout", p=0.5))


def test_a_whole_table_may_come_from_a_param():
    data = {"fields": {"label": {"type": "number"}}}
    report = nnspec.check(spec([4], linear(1), loss="MSELoss", params={"d": data}, data="${d}"))
    assert list(report.graph.recipe.data.fields) == ["label"]


def test_a_list_of_tables_may_come_from_a_param():
    params = {
        "edits": [{"match": "f", "out_features": 2}],
        "rules": [{"weight": "ones"}],
        "losses": ["MSELoss", "L1Loss"],
        "groups": [{"match": "*.bias", "lr": 0.5}],
    }
    recipe = {"edit": "${edits}", "init": "${rules}", "loss": "${losses}", "scheduler": "${None}"}
    source = spec([4], linear(1, name="f"), params=params, optimizer={"groups": "${groups}"}, **recipe)
    graph = nnspec.check(source).sound_graph()
    assert (graph.parameter_count, len(graph.inits)) == (10, 1)
    assert (len(graph.recipe.losses), graph.recipe.groups[1].parameters) == (2, ("f.bias",))


def test_the_json_twin_is_the_same_spec():
    assert nnspec.load(bundled()["lenet"].with_suffix(".json")).to_dict() == nnspec.load("lenet").to_dict()


@pytest.mark.parametrize(
    "path", [*bundled().values(), bundled()["lenet"].with_suffix(".json")], ids=lambda p: p.name
)
def test_every_key_is_found_where_it_is_written(path):
    source = read_source(path)

    def visit(value, keys):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(key, str):
                place = locate(Origin(source, (*keys, key)))
                assert key in place.text[place.column - 1 :][: place.width]
            if isinstance(item, dict | list):
                visit(item, (*keys, key))

    visit(nnspec.load(path).tree, ())


@pytest.mark.parametrize(
    "expression",
    [
        "7 // 2 + 2 ** 3 % 5",
        "max(1, w) if 1 < w <= 6 and not 0 else 9",
        "sum([1, 2, 3, 4][1:-1]) + len('ab')",
        "round(w / 4) + abs(-w)",
        "20 - w - 2 * 3 // 2 + 1",
        pytest.param("1+" * 2047 + "w", id="longest"),
    ],
)
def test_expressions_mean_what_they_do_in_python(expression):
    summary = nnspec.summary(spec([4], linear(f"${{{expression}}}"), params={"w": 6}))
    assert summary.layers[0].shape[1] == eval(expression, {"w": 6})


@pytest.mark.parametrize(
    "expression",
    [
        *(
            "__import__('os')",
            "().__class__",
            "(lambda: 1)()",
            "[x for x in [1]]",
            "f'{1}'",
            "'%9999999999d' % 1",
        ),
        *(
            "9 ** 9 ** 9",
            "[0] * 10 ** 9",
            "[[0] * 9999] * 9999",
            "round(1, -2000000)",
            "(-8) ** 0.5",
            "1 / 0",
        ),
        *(
            "-" * 4000 + "1",
            "1" + " + 1" * 2000,
            "(" * 500 + ")" * 500,
            "[1][5]",
            "1 << 99",
            "sqrt(-1)",
            "1 +",
        ),
    ],
    ids=lambda text: text[:20],
)
def test_an_expression_that_is_unsafe_or_wrong_is_refused(expression):
    assert only(spec([4], linear(f"${{{expression}}}"))).code in ("bad-expression", "limit")


def nested(depth):
    return layer("Sequential", layers=[nested(depth - 1)]) if depth else "ReLU"


@pytest.mark.parametrize(
    "source",
    [
        spec([4], nested(65)),
        spec([4], layer("ReLU", repeat=10_001)),
        spec([4], layer("Sequential", repeat=10_000, layers=[layer("ReLU", repeat=100)])),
        spec([4], "B", blocks={"B": {"layers": ["B", "B"]}}),
        spec([2**63], "ReLU"),
        spec([4], "ReLU", description="x" * 100_001),
    ],
)
def test_a_spec_past_a_limit_is_refused(source):
    assert only(source).code == "limit"


def test_files_past_a_limit_are_refused():
    assert only(written("#" * (16 * 2**20 + 1))).code == "limit"
    assert only(written("x = " + "[" * 2000 + "]" * 2000)).code == "limit"
    assert only(written('{"x": ' + "[" * 900 + "]" * 900 + "}", "a.json")).code == "limit"
    assert only(written('extends = "net.toml"')).code == "cycle"


def test_a_spec_at_the_limit_of_nesting_builds():
    assert len(list(nnspec.build(spec([4], nested(64))).modules())) == 66


def test_a_model_too_large_for_memory_checks_but_does_not_build():
    source = spec([10**6], linear(10**7))
    assert nnspec.summary(source).parameters == 10**13 + 10**7
    with pytest.raises(nnspec.NnspecError, match="of memory"):
        nnspec.build(source)


def test_formulas_agree_with_integer_arithmetic():
    dice = random.Random(0)
    steps = [
        lambda a, b, k: a + b,
        lambda a, b, k: a * k - 3,
        lambda a, b, k: (a + k) // k,
        lambda a, b, k: a % k,
    ]
    steps += [lambda a, b, k: a * b // b if dims.usual(b) else a, lambda a, b, k: dims.minimum(a, b)]
    for _ in range(300):
        sizes = {"H": dice.randint(1, 99), "W": dice.randint(1, 99)}
        pairs = [(dims.axis(name, 64), size) for name, size in sizes.items()]
        for _ in range(5):
            step, (a, b), k = dice.choice(steps), dice.choices(pairs, k=2), dice.randint(1, 4)
            pairs.append((step(a[0], b[0], k), step(a[1], b[1], k)))
        formula, number = pairs[-1]
        assert dims.evaluate(formula, sizes) == eval(str(formula), dict(sizes)) == number
