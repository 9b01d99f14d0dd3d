"""The language's structure, against the modules that people would write by hand."""

import pytest
import torch
from torch import nn

import nnspec
from nnspec.validator.names import name_fault
from tests.language.support import conv, keys, layer, linear, only, spec, written


def bare(width, **arguments):
    return linear(width, bias=False, **arguments)


def test_positions_are_those_of_sequential_and_a_false_if_takes_none():
    source = spec([4], bare(3), layer("Nonsense", if_=False), "ReLU", bare(2), bare(2, name="fc"), bare(2))
    assert keys(source) == ["0.weight", "2.weight", "fc.weight", "4.weight"]


def test_the_name_of_a_layer_that_is_left_out_stands_for_its_first_input():
    skipped = layer("Linear", name="skip", from_="input", if_="${input.shape != a.shape}")
    model = nnspec.build(spec([4], bare(4, name="a"), skipped, layer("Add", from_=["a", "skip"])))
    x = torch.randn(2, 4)
    assert torch.equal(model(x), model.a(x) + x)


@pytest.mark.parametrize(
    ("repeated", "names"),
    [
        (bare(4, name="f", repeat=1), ["f.0"]),
        (bare(4, name="f", repeat=0), []),
        (bare(4, name="f", repeat=3, if_="${i != 1}"), ["f.0", "f.1"]),
        (bare(4, name="f${i + 1}", repeat=2), ["f1", "f2"]),
    ],
)
def test_the_names_of_copies(repeated, names):
    assert keys(spec([4], repeated, "ReLU")) == [f"{name}.weight" for name in names]


def test_copies_follow_each_other_while_other_inputs_stay():
    blocks = {
        "B": {"inputs": ["x", "skip"], "layers": [bare(4, name="fc"), layer("Mul", from_=["fc", "skip"])]}
    }
    repeated = layer("B", name="b", repeat=2, from_=["input", "prev"])
    model = nnspec.build(spec([4], "Tanh", repeated, blocks=blocks))
    x = torch.randn(2, 4)
    first, second = (block.fc for block in model.b.children())
    assert torch.equal(model(x), second(first(x) * x.tanh()) * x.tanh())


def test_each_copy_sees_the_shape_of_the_one_before():
    summary = nnspec.summary(spec([2], bare("${2 * prev.shape[1]}", name="f", repeat=3)))
    assert [row.shape[1] for row in summary.layers] == [4, 8, 16]


def test_a_block_sees_only_its_own_names_and_a_sequential_those_around_it():
    inner = [layer("Add", from_=["prev", "a"])]
    assert nnspec.check(spec([4], bare(4, name="a"), layer("Sequential", layers=inner))).ok
    assert only(spec([4], bare(4, name="a"), "B", blocks={"B": {"layers": inner}})).code == "unknown-name"


def test_reuse_and_tie_share_weights():
    source = spec([4], bare(4, name="a"), {"reuse": "a"}, bare(4, name="b", tie={"weight": "a.weight"}))
    model, x = nnspec.build(source), torch.randn(2, 4)
    assert nnspec.summary(source).parameters == 16
    assert torch.equal(model(x), model.a(model.a(model.a(x))))


def test_layers_and_inputs_that_feed_only_a_loss_stay_out_of_forward():
    source = {
        "inputs": {"x": [4], "other": [4]},
        "layers": [bare(2, name="a"), {"reuse": "a", "name": "b", "from": "other"}],
        "outputs": ["a"],
        "loss": {"type": "MSELoss", "from": "a", "target": "b"},
    }
    assert nnspec.build(source)(torch.randn(3, 4)).shape == (3, 2)


def test_sizes_from_a_named_axis_are_read_at_run_time():
    layers = [layer("AvgPool2d", kernel_size=3), layer("Upsample", size="${input.shape[2:]}")]
    model = nnspec.build(spec([1, "H", "W"], *layers, axes={"H": 9, "W": 12}))
    assert model(torch.randn(2, 1, 10, 17)).shape == (2, 1, 10, 17)


@pytest.mark.parametrize("size", [50, 90, 170])
def test_a_size_scaled_by_a_float_is_pytorchs_at_every_size(size):
    shrunk = layer("Upsample", name="a", scale_factor=0.7)
    doubled = layer("Upsample", from_="input", size=["${2 * a.shape[2]}"])
    model, x = nnspec.build(spec([1, "T"], shrunk, doubled, axes={"T": 50})), torch.randn(2, 1, size)
    assert model(x).shape[2] == 2 * nn.Upsample(scale_factor=0.7)(x).shape[2]


def test_an_expression_reads_the_shape_of_a_numbered_part():
    parts = layer("Split", name="p", split_size_or_sections=[1, 3], dim=1)
    source = spec([4], parts, linear("${p.1.shape[1] + int(1.5) + len('p.1')}", from_="p.0", name="f"))
    assert nnspec.summary(source).outputs == {"f": ["N", 7]}


def test_summary_finds_a_bound_far_from_the_usual_size():
    table = layer("PositionalEncoding", learned=True, max_len=5000)
    assert nnspec.summary(spec(["T", 2], table, axes={"T": 128})).sizes == {"T": "at most 5000"}
    window = layer("MaxPool1d", kernel_size=400)
    assert nnspec.summary(spec([1, "T"], window, axes={"T": 160_000})).sizes == {"T": "at least 400"}


def test_summary_names_the_sizes_that_work():
    assert nnspec.summary("unet", set={"depth": 4}).sizes["H"] == "a multiple of 16"
    assert nnspec.summary(spec([1, "H", 9], conv(2, 5), axes={"H": 9})).sizes == {"H": "at least 5"}
    pair = {
        "inputs": {"a": ["S"], "b": ["T"]},
        "axes": {"S": 4, "T": 4},
        "layers": [layer("Add", from_=["a", "b"])],
    }
    assert nnspec.summary(pair).sizes["S"] == "any size, and equal to T"


def test_later_init_rules_win_and_the_padding_row_stays_zero():
    rules = [
        {"weight": "ones"},
        {"match": ["Linear", "!b"], "weight": layer("constant", val=2.0), "bias": "zeros"},
    ]
    embedding = layer("Embedding", name="e", num_embeddings=3, embedding_dim=2, padding_idx=0)
    input = {"shape": [5], "dtype": "int64"}
    model = nnspec.build(spec(input, embedding, linear(2, name="a"), linear(2, name="b"), init=rules))
    assert model.e.weight[:, 0].tolist() == [0, 1, 1]
    assert (model.a.weight.mean(), model.a.bias.abs().sum(), model.b.weight.mean()) == (2, 0, 1)


def test_a_rule_for_linear_reaches_the_projections_of_attention():
    source = spec(
        [3, 4], layer("TransformerEncoderLayer", nhead=2), init={"match": "Linear", "weight": "zeros"}
    )
    assert all(p.abs().sum() == 0 for p in nnspec.build(source).parameters() if p.dim() == 2)


def test_every_initializer_gives_what_pytorchs_does():
    from nnspec.catalog.initializers import INITIALIZERS

    theirs = {name[:-1] for name in nn.init.__all__ if name.endswith("_")}
    assert {entry.__name__ for entry in INITIALIZERS} == theirs
    for name in theirs:
        arguments = {"constant": {"val": 0.5}, "sparse": {"sparsity": 0.5}}.get(name, {})
        made, source = (lambda: nn.Linear(4, 6)), spec([4], linear(6, name="f"))
        if name == "dirac":
            made, source = (lambda: nn.Conv2d(2, 2, 3)), spec([2, 4, 4], conv(2, name="f"))
        model = nnspec.build(source | {"init": {"weight": layer(name, **arguments)}}, seed=3)
        torch.manual_seed(3)
        assert torch.equal(model.f.weight, getattr(nn.init, f"{name}_")(made().weight, **arguments)), name


def test_an_edit_freezes_all_but_what_it_excludes():
    edit = [{"match": ["*", "!fc", "!layer4.1.bn2"], "freeze": True}]
    model = nnspec.build({"extends": "resnet18", "params": {"classes": 5}, "edit": edit}).train()
    trained = [name for name, parameter in model.named_parameters() if parameter.requires_grad]
    assert trained == ["layer4.1.bn2.weight", "layer4.1.bn2.bias", "fc.weight", "fc.bias"]
    assert (model.bn1.training, model.layer4[1].bn2.training, model.fc.out_features) == (False, True, 5)


def test_edits_set_keys_replace_types_and_remove_layers():
    edits = [
        {"match": "hidden", "out_features": 7},
        {"match": "ReLU", "type": "GELU"},
        {"match": "logits", "if": False},
    ]
    summary = nnspec.summary({"extends": "mlp", "edit": edits})
    assert [(row.type, row.shape[1]) for row in summary.layers] == [
        ("Flatten", 784),
        ("Linear", 7),
        ("GELU", 7),
    ]


def test_an_edit_that_removes_a_position_removes_one_layer():
    summary = nnspec.summary(spec([4], "ReLU", "Tanh", "Sigmoid", edit={"match": "1", "if": False}))
    assert [row.type for row in summary.layers] == ["ReLU", "Sigmoid"]


def test_extends_merges_tables_and_replaces_those_of_another_type(tmp_path):
    (tmp_path / "parts").mkdir()
    written('[blocks.B]\nlayers = [{ type = "Linear", out_features = "${width}" }]', "parts/blocks.toml")
    base = 'include = ["blocks.toml"]\ninput = [4]\nlayers = ["B"]\nparams = { width = 2 }\n'
    written(base + 'optimizer = { type = "SGD", momentum = 0.9 }\ntrain = { epochs = 2 }', "parts/base.toml")
    child = 'extends = "parts/base.toml"\nparams = { k = 3, width = "${2 * k}" }\n'
    loaded = nnspec.load(written(child + 'optimizer = { type = "Adam" }\ntrain = { seed = 1 }'))
    assert (loaded.tree["optimizer"], loaded.tree["train"]) == ({"type": "Adam"}, {"epochs": 2, "seed": 1})
    assert nnspec.summary(loaded).outputs == {"0": ["N", 6]}


def test_set_reaches_params_keys_and_layers_and_leaves_the_original():
    original = nnspec.load("mlp")
    changed = nnspec.load(original, {"classes": 5, "optimizer.lr": 0.5, "layers.hidden.out_features": 2})
    assert (nnspec.summary(changed).parameters, changed.tree["optimizer"]["lr"]) == (785 * 2 + 15, 0.5)
    assert nnspec.summary(original).parameters == 203_530
    assert "classes" in only("mlp", set={"clases": 5}).help
    assert "train.epochs" in only("mlp", set={"epochs": 5}).help


def test_no_attribute_of_a_module_can_name_a_layer():
    assert [name for name in dir(nn.Module()) if not name_fault(name, ())] == []


@pytest.mark.parametrize("first", [bare(4, name="a"), layer("Sequential", name="a", layers=[bare(4)])])
def test_a_repeat_of_reuses_can_be_reused(first):
    model = nnspec.build(spec([4], first, {"reuse": "a", "repeat": 2, "name": "b"}, {"reuse": "b"}))
    expected = x = torch.randn(2, 4)
    for _ in range(5):
        expected = model.a(expected)
    assert torch.equal(model(x), expected)


@pytest.mark.parametrize("name", ["cafe\u0301", "\u0939\u093f\u0902\u0926\u0940", "\u0e0a\u0e31\u0e49\u0e19"])
def test_a_name_may_have_combining_marks(name):
    model = nnspec.build(spec([4], bare(4, name=name), layer("Add", from_=[name, "input"])))
    assert list(model.state_dict()) == [f"{name}.weight"]
    assert model(torch.randn(2, 4)).shape == (2, 4)
