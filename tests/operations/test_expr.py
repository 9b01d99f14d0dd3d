import random

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from nnspec.builder import build
from nnspec.catalog.layers.expr import Expr
from nnspec.catalog.layers.expr.functions import ELEMENTWISE, FUNCTIONS
from nnspec.catalog.layers.expr.reductions import REDUCTIONS
from nnspec.diagnostics import Fault
from nnspec.emitter import emit
from nnspec.graph import BATCH, Tensor, Trait
from nnspec.graph.dims import evaluate
from nnspec.validator import validate
from tests.operations.specs import built, fault_of, graph_of, mask, spec_of

INPUTS = {
    "x": ["T", 4],
    "y": ["T", 4],
    "v": [4],
    "ids": {"shape": ["T"], "dtype": "int64"},
    "m": mask("T", 4),
}
KEYS = {"axes": {"T": 3}, "params": {"beta": 0.5, "widths": [1, 2, 3, 4], "on": True, "word": "a"}}


def layer(formula):
    return [{"type": "Expr", "value": formula}]


def tensors(batch=4, steps=5):
    torch.manual_seed(0)
    x, y = torch.randn(2, batch, steps, 4)
    return {
        "x": x,
        "y": y,
        "v": torch.randn(batch, 4),
        "ids": torch.randint(1, 9, (batch, steps)),
        "m": y > 0,
    }


def run(graph, given):
    """Also holds the result to the shape and the type that the validator found."""
    torch.manual_seed(1)
    result = build(graph, seed=0)(*(given[name] for name in graph.forward_inputs))
    (value,) = graph.outputs.values()
    sizes = dict(zip("NT", given["x"].shape, strict=False))
    assert tuple(evaluate(size, sizes) for size in value.shape) == result.shape
    assert f"torch.{value.tensor.dtype}" == str(result.dtype)
    return result


def evaluated(formula):
    return run(graph_of(layer(formula), INPUTS, **KEYS), tensors())


@pytest.mark.parametrize(
    "formula",
    [
        "x - (y - 1) * -x / (2 + y) ** 2",
        "-x ** 2 + (-2) ** 2 - 2 ** -y - (x * y) ** 2 ** 1",
        "((x > 0) & ~m | (y <= x)) == m",
        "ids // 2 + ids % 3 - ids / 2",
        "x * x.shape[1] ** -0.5 + 1 / x.size(1) + x.shape[1] ** 2 - (x.shape[1] - 1) * y",
        "x[:, -1] + x[:, 0, None, :][:, 0] + x[..., [3, 2, 1, 0]][:, 1]",
        "x.max(dim=1).values + x.min(1).indices",
        "x[:, ::2, 1:x.shape[2] - 1]",
        "x.masked_fill(m, -1e9).softmax(dim=1)",
        "torch.cat([x, F.relu(y)], dim=-1).transpose(1, 2).unsqueeze(1).flatten(2)",
        "torch.stack([x, y], 1).permute(0, 3, 1, 2).flip(1).roll(1, 2).sum(1, keepdim=True).squeeze(1)",
        "(x @ y.mT).tril() @ x + (x @ y.mT).triu(1).matmul(y)",
        "x.clamp(min=y) + x.clip(-1, 1) + torch.maximum(x, y) - torch.minimum(x, y) + x.pow(2)",
        "x.std(1, correction=0) + x.var(1, unbiased=False) + x.norm(1, 1) + x.norm(dim=1)",
        "F.normalize(x, dim=2) + x.cumsum(1) + x.log_softmax(1) + torch.atan2(x, y) + torch.logaddexp(x, y)",
        "x - x.mean(dim=0, keepdim=True) + x.sum(dim=[0, 1, 2])",
    ],
)
def test_a_formula_means_what_it_does_in_python(formula):
    assert_close(evaluated(formula), eval(formula, {"torch": torch, "F": F}, tensors()))


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("x - x.mean()", lambda x, **_: x - x.mean((1, 2), keepdim=True)),
        ("v / sum(v, dim=1)", lambda v, **_: v / v.sum(1, keepdim=True)),
        ("sum(sum(v))", lambda v, **_: v.sum(1)),
        ("x @ v", lambda x, v, **_: torch.einsum("ntc,nc->nt", x, v)),
        ("v @ x.mT", lambda x, v, **_: torch.einsum("ntc,nc->nt", x, v)),
        ("v @ v", lambda v, **_: (v * v).sum(1)),
        ("x * (beta or 1) + (0 or 2) + (on and 3)", lambda x, **_: x * 0.5 + 2 + 3),
        ("x  # the signal\n + y  # the noise", lambda x, y, **_: x + y),
        ("x * widths + beta * pi", lambda x, **_: x * torch.arange(1, 5) + torch.pi / 2),
        ("x * widths[1] if on and T > 1 else y", lambda x, **_: 2 * x),
        ("max(x, 0.0) + min(0, y) + max(x, y)", lambda x, y, **_: x.relu() - (-y).relu() + x.maximum(y)),
        ("max(x, 1) - min(x)", lambda x, **_: x.amax(1) - x.amin((1, 2))[:, None]),
        ("x / sqrt(T) * log(T)", lambda x, **_: x / 5**0.5 * torch.tensor(5.0).log()),
    ],
)
def test_a_formula_works_on_each_sample_alone(formula, expected):
    assert_close(evaluated(formula), expected(**tensors()))


def test_every_function_of_one_tensor_is_that_of_torch():
    several = {"maximum", "minimum", "atan2", "logaddexp", "pow", "clamp", "clip", "where", "masked_fill"}
    formulas = {f"{name}(sigmoid(x))": name for name in ELEMENTWISE if name not in several}
    formulas |= {f"{name}(sigmoid(x), dim=1)": name for name in REDUCTIONS}
    for formula, name in formulas.items():
        result = evaluated(formula)
        function = getattr(torch.Tensor, name, None) or getattr(F, name, None) or getattr(torch, name)
        x = tensors()["x"].sigmoid()
        torch.manual_seed(1)
        assert_close(result, function(x, **({"dim": 1} if name in REDUCTIONS else {})), msg=name)


def test_dotted_names_reach_results_and_children():
    layers = [
        {"type": "Sequential", "name": "body", "layers": [{"type": "GRU", "hidden_size": 4}]},
        {"type": "Chunk", "name": "parts", "chunks": 2, "dim": 2},
        {"type": "Expr", "value": "parts.0[:, -1] * parts.1.mean(1) + body.0.last[:, 2:]"},
    ]
    model, x = built(layers, [3, 5]), torch.randn(2, 3, 5)
    steps, h = model.get_submodule("body.0")(x)
    assert_close(model(x), steps[:, -1, :2] * steps[..., 2:].mean(1) + h[0, :, 2:])


@pytest.mark.parametrize(
    ("formula", "code"),
    [
        ("x + v", "rank-mismatch"),
        ("x @ y", "shape-mismatch"),
        ("x + y[:, 1:]", "shape-mismatch"),
        ("x[0]", "batch-axis"),
        ("x.T", "batch-axis"),
        ("mean(x, dim=0)", "batch-axis"),
        ("mean(x, dim=-3, keepdim=True)", "batch-axis"),
        ("max(x, 0)", "batch-axis"),
        ("softmax(x)", "missing-key"),
        ("x[:, 3]", "too-small"),
        ("x & m", "dtype-mismatch"),
        ("1 - m", "dtype-mismatch"),
        ("mean(ids)", "dtype-mismatch"),
        ("x if x > 0 else y", "bad-expression"),
        ("x * word", "bad-expression"),
        ("beta + 1", "bad-expression"),
        ("x * (1 / 0)", "bad-expression"),
        ("x * (-8) ** 0.5", "bad-expression"),
        ("x * 9 ** 9 ** 9", "bad-expression"),
        ("x +", "bad-expression"),
        ("expp(x)", "bad-expression"),
        ("exp(x, y)", "bad-expression"),
        ("__import__('os')", "bad-expression"),
        ("x.__class__", "bad-expression"),
        ("[v for v in x]", "bad-expression"),
        ("(lambda: x)()", "bad-expression"),
        ("x.backward()", "bad-expression"),
        pytest.param("-" * 4000 + "x", "limit", id="deep"),
        pytest.param("x" + " + x" * 2000, "limit", id="long"),
        ("x * 9223372036854775808", "limit"),
    ],
)
def test_a_bad_formula_is_refused(formula, code):
    assert fault_of(layer(formula), INPUTS, **KEYS).code == code


def test_the_source_comes_from_the_tree():
    source = emit(graph_of(layer("exp( x )*2 # unheard"), {"x": [3]})).source
    assert "torch.exp(x) * 2" in source
    assert "unheard" not in source


@pytest.mark.parametrize(
    ("formula", "traits"),
    [
        ("x + randn_like(x)", {Trait.RANDOM, Trait.ELEMENTWISE}),
        ("sigmoid(x)", {Trait.ELEMENTWISE, Trait.UNIT_RANGE, Trait.NON_NEGATIVE}),
        ("x - mean(x)", set()),
        ("x - x.mean(0, keepdim=True)", {Trait.MIXES_SAMPLES}),
    ],
)
def test_traits_follow_the_formula(formula, traits):
    assert Expr(value=formula).traits - {Trait.KEEPS_OUTPUT} == traits


def random_formula(dice, depth):
    if not depth or dice.random() < 0.15:
        return dice.choice([*"xyvm", "x", "ids", "2", "0.5", "-1", "T", "widths", "on", "None"])
    a, b = random_formula(dice, depth - 1), random_formula(dice, depth - 1)
    name, dim = dice.choice(list(FUNCTIONS)), dice.choice([1, 2, -1, [1, 2]])
    symbol = dice.choice(["+", "-", "*", "/", "@", "<", "==", "&", "**", "//", "%"])
    index = dice.choice([":, 0", "..., 1:", ":, None", "..., None", "1", ":, [0, 1]"])
    forms = [f"{name}({a})", f"{name}({a}, {dim})", f"{name}({a}, {b})", f"where({a} > 0, {b}, {a})"]
    return dice.choice([*forms, *[f"({a} {symbol} {b})"] * 3, f"({a})[{index}]", f"(-{a})", f"(~{a})"])


@pytest.mark.filterwarnings("ignore")
def test_a_random_formula_that_passes_check_runs_with_the_shape_that_was_found():
    dice, passed = random.Random(0), 0
    for _ in range(700):
        formula = random_formula(dice, dice.randint(1, 3))
        report = validate(spec_of(layer(formula), INPUTS, **KEYS))
        if report.ok and "bernoulli" not in formula:
            steps = 5 if all(each.holds({"T": 5}) for each in report.graph.constraints) else 3
            try:
                run(report.graph, tensors(2, steps))
            except RuntimeError as error:  # Only the values can tell of a division by zero.
                assert "ZeroDivisionError" in str(error), formula
            except Exception as error:
                error.add_note(formula)
                raise
            passed += 1
    assert passed > 100


def test_damaged_text_ends_in_a_result_or_a_fault():
    dice, outcomes = random.Random(1), set()
    for _ in range(3000):
        letters = list(random_formula(dice, 2))
        letters[dice.randrange(len(letters))] = dice.choice([*"()[],.:*=0 x\0é", "", "...", "dim="])
        entry = Expr(value="".join(letters))
        try:
            entry.apply(**dict.fromkeys(entry.references(), Tensor((BATCH, 3, 3))))
            outcomes.add("ok")
        except Fault as fault:
            outcomes.add(fault.code)
    assert {"ok", "bad-expression"} <= outcomes


def test_a_layer_an_input_or_a_param_hides_a_number_of_its_name():
    x, weights = torch.randn(2, 4), {"type": "Softmax", "name": "pi"}
    mixture = graph_of([weights, *layer("pi * true + math.pi")], {"true": [4]})
    assert_close(build(mixture)(x), x.softmax(1) * x + torch.pi)
    assert_close(build(graph_of(layer("pi * x"), {"x": [4]}, params={"pi": 3}))(x), 3 * x)
