import copy
import functools
import json
import math
import pickle
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import nnspec
from nnspec.builder import build
from nnspec.builder.objective import Objective
from nnspec.builder.plugins import load_plugin, register
from nnspec.catalog import plugins
from nnspec.catalog.layers import LAYERS
from nnspec.catalog.losses import LOSSES
from nnspec.catalog.schema import schema_text, spec_schema
from nnspec.diagnostics import NnspecError
from nnspec.graph.dims import evaluate
from nnspec.spec import load
from nnspec.validator import resolve, validate
from tests.operations.specs import built, fault_of, graph_of
from tests.runner.support import assert_weights, batches_of, fit, plain_loop, spec

EXAMPLES = Path(__file__).parents[2] / "examples" / "own_layers"


@pytest.fixture(autouse=True)
def own_catalogs(monkeypatch):
    for catalog in (LAYERS, LOSSES):
        monkeypatch.setattr(catalog, "_entries", dict(catalog._entries))
    monkeypatch.setattr(plugins, "FILES", [])
    yield
    for name in ("my_layers", "extra", "beside", "installed_layers"):
        sys.modules.pop(name, None)
    plugins.load_installed.cache_clear()


class Gate(nn.Module):
    def __init__(self, in_channels: int, width: int, stride: int = 1):
        super().__init__()
        self.conv = nn.Conv1d(in_channels, width, 3, stride)
        self.norm = nn.BatchNorm1d(width)

    def forward(self, x, gate=None):
        x = self.norm(self.conv(x))
        return x if gate is None else x * gate[..., None]


def test_a_class_becomes_a_layer_with_inferred_widths_weights_and_costs():
    assert nnspec.register(Gate) is Gate
    graph = graph_of([{"type": "Gate", "name": "gate", "width": 5}], [2, 9])
    model, plain = build(graph), Gate(2, 5)
    assert type(model.gate) is Gate
    assert list(graph.parameters) == [f"gate.{name}" for name, _ in plain.named_parameters()]
    assert (graph.parameter_count, graph.macs) == (5 * 2 * 3 + 3 * 5, 7 * 5 * 2 * 3)
    assert str(graph.outputs["gate"].tensor) == "[N, 5, 7]"
    x = torch.randn(3, 2, 9)
    assert_close(pickle.loads(pickle.dumps(model))(x), copy.deepcopy(model).gate(x))


def test_ports_are_those_of_forward_and_init_rules_reach_inside():
    register(Gate)
    layer = {"type": "Gate", "name": "g", "width": 5, "from": {"gate": "b", "x": "a"}}
    model = built([layer], {"a": [2, 9], "b": [5]}, init=[{"match": "Conv1d", "weight": "ones"}])
    a, b = torch.randn(3, 2, 9), torch.randn(3, 5)
    assert_close(model(a, b), model.g(a, b))
    assert (model.g.conv.weight == 1).all()


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ({}, "missing-key"),
        ({"width": "5"}, "bad-value"),
        ({"width": 5, "strde": 2}, "unknown-key"),
        ({"width": 5, "in_channels": 3}, "width-mismatch"),
    ],
)
def test_arguments_are_checked_against_the_signature(arguments, code):
    register(Gate)
    assert fault_of([{"type": "Gate", **arguments}], [2, 9]).code == code


def test_a_failure_in_the_users_code_is_a_fault_with_its_line():
    register(Gate)
    fault = fault_of([{"type": "Gate", "width": 5}], [2, 2])
    assert fault.code == "plugin-error"
    assert "[N, 2, 2]" in fault.message
    assert "test_plugins.py, line" in fault.message


def halved(x):
    return x.unflatten(2, (-1, 2)).mean(3)


@pytest.mark.parametrize(
    ("own", "arguments", "works"),
    [
        (Gate, {"width": 5, "stride": 2}, [9, 12, 33]),
        (lambda x: x.mT.flip(1), {}, [9, 12, 33]),
        (lambda x: x.flatten(1), {}, [9, 12, 33]),
        (lambda x: F.interpolate(x, scale_factor=3), {}, [9, 12, 33]),
        (halved, {}, [12]),
    ],
)
def test_named_axes_stay_symbolic(own, arguments, works):
    register(own, name="Own")
    graph = graph_of([{"type": "Own", **arguments}], [2, "T"], axes={"T": 16})
    model, (output,) = build(graph), graph.outputs.values()
    assert [t for t in (9, 12, 33) if all(each.holds({"T": t}) for each in graph.constraints)] == works
    for steps in works:
        expected = [evaluate(size, {"N": 3, "T": steps}) for size in output.shape]
        assert list(model(torch.randn(3, 2, steps)).shape) == expected


def test_a_function_with_several_results():
    @register
    def moments(x, power: int = 2):
        return {"mean": x.mean(1), "spread": (x**power).mean(1)}

    @register
    def both(*inputs):
        return sum(inputs), inputs[0] > 0

    layers = [
        {"type": "moments", "name": "m", "power": 4},
        {"type": "both", "name": "b", "from": ["m", "m.spread"]},
    ]
    x = torch.randn(2, 3, 4)
    expected = x.mean(1) + (x**4).mean(1), x.mean(1) > 0
    assert_close(built(layers, [3, 4], outputs=["b", "b.1"])(x), expected)


def test_code_that_reads_values_is_checked_on_the_cpu_and_leaves_the_seed_alone():
    @register
    def shrink(x):
        while x.abs().sum() > 1:
            x = x / 2
        return x

    state = torch.get_rng_state()
    assert str(graph_of(["shrink"], [4]).calls[0].output.tensor) == "[N, 4]"
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("own", [lambda x: x.sum(), lambda x: x @ x.T, lambda x: x.T])
def test_a_result_needs_one_row_for_each_sample(own):
    register(own, name="Own")
    assert fault_of(["Own"], [2]).code == "batch-axis"


class Smooth(nn.Module):
    def __init__(self, power: float = 2.0):
        super().__init__()
        self.power = power

    def forward(self, output, y):
        return (output - y).abs() ** self.power


@pytest.mark.parametrize(
    ("own", "kind", "target"),
    [
        (Smooth, "number", torch.randn(4, 3)),
        (lambda output, y: F.nll_loss(output.log_softmax(1), y), "class", torch.tensor([0, 2, 1, 1])),
        (lambda output, y: F.binary_cross_entropy_with_logits(output, y), "binary", torch.ones(4, 3)),
    ],
)
def test_a_loss_finds_its_kind_of_target(own, kind, target):
    register(own, name="Own")
    graph = graph_of([{"type": "Linear", "out_features": 3}], [2], loss="Own")
    output = torch.randn(4, 3)
    assert graph.recipe.losses[0].target.kind == kind
    expected = (own() if isinstance(own, type) else own)(output, target).mean()
    assert_close(Objective(graph)([output], {"label": target}).total, expected)


def test_a_loss_may_own_weights_and_take_no_target():
    @register
    class CenterLoss(nn.Module):
        def __init__(self, in_features):
            super().__init__()
            self.center = nn.Parameter(torch.ones(in_features))

        def forward(self, features):
            return (features - self.center).square().sum(1)

    graph = graph_of([{"type": "Linear", "out_features": 3}], [2], loss="CenterLoss")
    objective = Objective(graph)
    assert objective([torch.zeros(4, 3)], {"input": torch.zeros(4, 2)}).total == 3
    assert set(objective.owned_weights()) <= set(graph.recipe.groups[0].parameters)
    assert len(objective.owned_weights()) == 1


@pytest.mark.parametrize(
    ("own", "name"), [(Gate, "Linear"), (Gate(1, 1), "Gate"), (dict, "Own"), (Gate, "a b")]
)
def test_what_cannot_be_registered(own, name):
    with pytest.raises(NnspecError):
        register(own, name=name)


def test_a_file_is_loaded_once_and_may_import_those_beside_it(tmp_path):
    (tmp_path / "beside.py").write_text("FACTOR = 3")
    source = "import nnspec, beside\n@nnspec.register\ndef triple(x):\n    return beside.FACTOR * x\n"
    (tmp_path / "extra.py").write_text(source)
    assert fault_of(["triple"], [2]).code == "unknown-type"
    load_plugin("extra.py")
    entry = LAYERS.get("triple")
    load_plugin(tmp_path / "extra.py")
    assert LAYERS.get("triple") is entry
    assert built(["triple"], [2])(torch.ones(1, 2)).tolist() == [[3, 3]]


@pytest.mark.parametrize(
    ("source", "words"), [(None, "no plugin file"), ("\n1 / 0", "extra.py, line 2"), ("def", "SyntaxError")]
)
def test_a_file_that_cannot_be_loaded(tmp_path, source, words):
    if source:
        (tmp_path / "extra.py").write_text(source)
    with pytest.raises(NnspecError, match=words):
        load_plugin("extra.py")


def test_an_installed_plugin_is_imported_only_for_an_unknown_type(tmp_path, monkeypatch):
    (tmp_path / "installed_layers.py").write_text(
        "import nnspec\n@nnspec.register\ndef twice(x):\n    return 2 * x"
    )
    (about := tmp_path / "installed_layers-1.0.dist-info").mkdir()
    (about / "METADATA").write_text("Name: installed_layers\nVersion: 1.0\n")
    (about / "entry_points.txt").write_text("[nnspec.plugins]\nlayers = installed_layers\n")
    monkeypatch.syspath_prepend(tmp_path)
    plugins.load_installed.cache_clear()
    graph_of(["ReLU"], [2])
    assert "installed_layers" not in sys.modules
    assert built(["twice"], [2])(torch.ones(1, 2)).tolist() == [[2, 2]]


@pytest.mark.parametrize("choice", ["wide", "narrow"])
def test_the_example_gives_the_same_model_with_and_without_its_plugin(choice):
    load_plugin(EXAMPLES / "my_layers.py")
    specs = [load(EXAMPLES / f"{name}_plugin.toml", set={"choice": choice}) for name in ("with", "without")]
    assert not any(validate(spec).diagnostics for spec in specs)
    own, plain = (build(resolve(spec)) for spec in specs)
    matrices = {
        "chain.0": own.chain.matrices[0],
        "chain.1": own.chain.matrices[1],
        choice: own.chosen.matrices[choice],
    }
    weights = {f"{name}.matrix": matrix[None] for name, matrix in matrices.items()}
    plain.load_state_dict(weights | own.head.state_dict(prefix="head."))
    x = torch.rand(3, 1, 28, 28)
    assert_close(plain(x), own(x))


def test_the_example_trains_with_its_own_loss():
    load_plugin(EXAMPLES / "my_layers.py")
    run = nnspec.train(load(EXAMPLES / "with_plugin.toml"))
    assert run.history[-1]["val_accuracy"] > 0.8


def test_the_schema_takes_any_default_and_only_the_plugins_own_words():
    @register
    class Capped(nn.Module):
        """Activates and caps.

        Args:
            cap (float): The largest
                result.
        """

        def __init__(self, act=nn.GELU, cap=math.inf, p=2):
            super().__init__()

        def forward(self, x):
            return x

    schema = json.loads(schema_text(spec_schema()), parse_constant=pytest.fail)
    keys = [schema["$defs"]["layer.Capped"]["properties"][key] for key in ("act", "cap", "p")]
    assert [key.get("description") for key in keys] == [None, "The largest result.", None]
    assert [key.get("default") for key in keys] == [None, None, 2]


class LearnedPositions(nn.Module):
    def forward(self, x):
        return 2 * x


def test_a_plugin_hides_no_definition_of_a_built_in_layer():
    register(LearnedPositions)
    layers = ["LearnedPositions", {"type": "PositionalEncoding", "name": "table", "learned": True}]
    model, x = nnspec.build({"input": [3, 2], "layers": layers}), torch.ones(1, 3, 2)
    assert_close(model(x), 2 * x + model.table.weight)


def test_a_frozen_plugin_keeps_an_instance_norms_statistics():
    @register
    class Styled(nn.Sequential):
        def __init__(self, in_channels):
            super().__init__(nn.InstanceNorm1d(in_channels, track_running_stats=True))

    model = nnspec.build({"input": [2, 3], "layers": [{"type": "Styled", "freeze": True}]}).train()
    model(torch.rand(4, 2, 3))
    assert not model.get_buffer("0.0.running_mean").any()


def test_a_partial_is_taken_and_a_function_without_a_signature_refused():
    register(name="Halved")(functools.partial(lambda x, by: x / by, by=2))
    assert nnspec.build({"input": [1], "layers": ["Halved"]})(torch.ones(1, 1)).item() == 0.5
    with pytest.raises(NnspecError, match="a function that calls it"):
        register(name="Erf")(torch.erf)


def test_a_patch_embedding_takes_the_width_that_is_written():
    @register
    class Patches(nn.Conv2d):
        def __init__(self, in_channels, embed_dim):
            super().__init__(in_channels, embed_dim, 4, 4)

    model = nnspec.build({"input": [3, 8, 8], "layers": [{"type": "Patches", "embed_dim": 5}]})
    assert model(torch.ones(1, 3, 8, 8)).shape == (1, 5, 2, 2)


@pytest.mark.parametrize("fast", [True, False])
def test_a_layer_and_a_loss_may_view_their_pictures(fast):
    @register
    def viewed(x):
        return x.view(x.shape[0], -1).view_as(x)

    @register(target="number")
    def flat_error(prediction, target):
        return (prediction.view(-1) - target.view(-1)).square().mean()

    layers = [{"type": "Conv2d", "out_channels": 3, "kernel_size": 1}, "viewed"]
    data = torch.randn(8, 3, 4, 4), torch.rand(8, 3, 4, 4)
    for order in (layers, layers[::-1]):
        written = spec(order, (3, 4, 4), "flat_error", train={"fast": fast})
        model = nnspec.build(written, seed=0)
        plain_loop(model, torch.optim.SGD(model.parameters(), lr=0.1), batches_of(data, 8), loss=F.mse_loss)
        assert_weights(fit(written, data), model)
