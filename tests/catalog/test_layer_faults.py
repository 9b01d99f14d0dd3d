"""What the layers' rules say of common mistakes, and where they depart from PyTorch to stay right."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import nnspec
from nnspec.builder import build
from nnspec.builder.probe import probe
from nnspec.catalog.layers import LAYERS
from nnspec.diagnostics import Fault, Fix
from nnspec.graph import BATCH, Tensor, Trait


def apply(name, shape, dtype="float32", features=None, **arguments):
    return LAYERS.get(name)(**arguments).apply(Tensor((BATCH, *shape), dtype, features))


CONV = {"out_channels": 8, "kernel_size": 3}


@pytest.mark.parametrize(
    ("name", "shape", "arguments", "code", "help"),
    [
        ("Conv2d", (28, 28), CONV, "rank-mismatch", "[1, 28, 28]"),
        ("Conv2d", (784,), CONV, "rank-mismatch", "before the Flatten"),
        ("Conv1d", (3, 8, 8), CONV, "rank-mismatch", "use Conv2d"),
        ("Conv2d", (12, 8, 8), CONV | {"groups": 8}, "not-divisible", "4, 6, 12"),
        ("Conv2d", (3, 8, 8), CONV | {"kernel_size": [3, 3, 3]}, "bad-value", "a list of 2"),
        ("Conv1d", (3, 2), CONV | {"padding": 2, "padding_mode": "reflect"}, "too-small", "pad less"),
        ("ConvTranspose2d", (3, 8, 8), CONV | {"stride": 2, "output_padding": 2}, "bad-value", "at most 1"),
        ("BatchNorm2d", (64,), {}, "rank-mismatch", "BatchNorm1d"),
        ("BatchNorm1d", (3, 8, 8), {}, "rank-mismatch", "use BatchNorm2d"),
        ("InstanceNorm1d", (8,), {}, "rank-mismatch", "axis"),
        ("InstanceNorm2d", (8, 1, 1), {}, "too-small", "GroupNorm"),
        ("MaxPool2d", (8, 8), {"kernel_size": 2}, "rank-mismatch", "use MaxPool1d"),
        ("MaxPool2d", (3, 8, 8), {"kernel_size": 3, "padding": 2}, "bad-value", "at most 1"),
        ("MaxPool1d", (3, 2), {"kernel_size": 2, "padding": 1, "dilation": 3}, "too-small", "smaller"),
        ("ZeroPad2d", (8, 8), {"padding": 1}, "rank-mismatch", "ZeroPad1d"),
        ("Softmax", (5, 10), {}, "missing-key", "dim = -1"),
        ("Dropout1d", (64,), {}, "rank-mismatch", "use Dropout,"),
        ("Embedding", (5,), {"num_embeddings": 9, "embedding_dim": 2}, "dtype-mismatch", "int64"),
        ("Upsample", (3, 8), {"scale_factor": 2.0, "mode": "bilinear"}, "rank-mismatch", '"linear"'),
        ("Upsample", (3, 8), {"scale_factor": float("inf")}, "limit", "2^63"),
    ],
)
def test_a_fault_says_what_to_do(name, shape, arguments, code, help):
    with pytest.raises(Fault) as raised:
        apply(name, shape, **arguments)
    assert raised.value.code == code
    assert help in raised.value.help


def errors(shape, *layers):
    return nnspec.check({"input": shape, "layers": list(layers)}).diagnostics


def test_features_on_the_last_axis_are_never_mended_by_another_width():
    (fault,) = errors([197, 4096], {"type": "BatchNorm1d", "num_features": 4096})
    assert "ranspose" in fault.help
    assert "LayerNorm" in fault.help
    assert "197" not in fault.help
    assert fault.fix is None


@pytest.mark.parametrize(
    ("shape", "layers", "help"),
    [
        ([28, 28, 1], [{"type": "Conv2d", **CONV}], "[1, 28, 28]"),
        ([32, 32, 3], [{"type": "Conv2d", **CONV, "in_channels": 3}], "[3, 32, 32]"),
        ([16, 5, 5], [{"type": "Linear", "in_features": 400, "out_features": 2}], "Flatten"),
        (
            [1, 6, 6],
            [{"type": "Conv2d", **CONV}, {"type": "Linear", "in_features": 400, "out_features": 2}],
            "128",
        ),
        ([16, 50], [{"type": "Linear", "in_features": 16, "out_features": 2}], "Transpose"),
        ([64, 8, 8], [{"type": "LayerNorm", "normalized_shape": 64}], "Permute"),
    ],
)
def test_a_width_on_another_axis_is_not_mended_by_inferring_it(shape, layers, help):
    (fault,) = errors(shape, *layers)
    assert help in fault.help
    assert not fault.fix or fault.fix.action != "remove"


@pytest.mark.parametrize(("kernel", "dilation", "padding"), [(7, 1, 3), (3, 2, 2), ([1, 5], 1, [0, 2])])
def test_same_padding_with_a_stride_is_mended(kernel, dilation, padding):
    layer = {"type": "Conv2d", **CONV, "kernel_size": kernel, "dilation": dilation, "stride": 2}
    (fault,) = errors([3, 33, 32], layer | {"padding": "same"})
    assert f"padding = {padding}" in fault.help
    with pytest.raises(Fault) as raised:
        apply(
            "Conv2d",
            (3, 33, 32),
            **CONV | {"kernel_size": kernel, "dilation": dilation},
            stride=2,
            padding="same",
        )
    assert raised.value.fix == Fix("set", padding)
    model = nnspec.build({"input": [3, 33, 32], "layers": [layer | {"padding": padding}]})
    assert model(torch.zeros(1, 3, 33, 32)).shape[2:] == (17, 16)


def test_the_last_window_of_ceil_mode_starts_within_the_input():
    assert apply("MaxPool1d", (1, 32), kernel_size=1, stride=2, ceil_mode=True).output.shape[2] == 16


def test_a_transposed_convolution_offers_output_padding_first():
    layer = LAYERS.get("ConvTranspose2d")(**CONV, stride=2, padding=1)
    assert layer.nudges()[0] == {"output_padding": 1}


@pytest.mark.parametrize(
    ("name", "shape", "arguments", "code"),
    [
        ("Softmax", (5,), {"dim": 0}, "mixes-samples"),
        ("LogSoftmax", (1,), {}, "constant-result"),
        ("LayerNorm", (4, 1), {}, "constant-result"),
        ("GroupNorm", (4,), {"num_groups": 4}, "constant-result"),
    ],
)
def test_what_runs_but_cannot_be_meant_is_a_warning(name, shape, arguments, code):
    assert [fault.code for fault in apply(name, shape, **arguments).warnings] == [code]


def test_traits_follow_the_arguments():
    leaky = LAYERS.get("LeakyReLU")
    assert Trait.MONOTONE in leaky().traits
    assert Trait.MONOTONE not in leaky(negative_slope=-1.0).traits
    assert Trait.MONOTONE not in leaky.traits


def test_inplace_harms_neither_a_skip_nor_the_input_nor_the_backward_pass():
    layers = [
        {"type": "LeakyReLU", "inplace": True},
        {"type": "Sigmoid", "name": "gate"},
        {"type": "Dropout", "p": 1.0, "inplace": True},
        {"type": "Add", "from": ["prev", "gate", "input"]},
    ]
    x = torch.randn(3, 4, requires_grad=True)
    result = nnspec.build({"input": [4], "layers": layers})(x)
    expected = nn.LeakyReLU()(x).sigmoid() + x
    assert_close(result, expected)
    assert_close(torch.autograd.grad(result.sum(), x), torch.autograd.grad(expected.sum(), x))


def unpooling(shape, **arguments):
    pool = {"type": "MaxPool2d", "name": "pool", "kernel_size": 2}
    unpool = {"type": "MaxUnpool2d", "kernel_size": 2, "from": ["pool", "pool.indices"], **arguments}
    return {"input": shape, "layers": [pool, unpool]}


def test_unpooling_an_odd_size_puts_each_value_back_in_its_place():
    x = torch.rand(2, 3, 7, 5) + 1
    result = nnspec.build(unpooling([3, 7, 5]))(x)
    assert result.shape == x.shape
    assert (result != 0).sum() == 2 * 3 * 3 * 2
    assert_close(result[result != 0], x[result != 0])


@pytest.mark.parametrize("height", [6, 7])
def test_unpooling_keeps_the_size_of_torch_where_that_is_right(height):
    x = torch.rand(2, 3, height, 4)
    expected = nn.MaxUnpool2d(2)(*nn.MaxPool2d(2, return_indices=True)(x))
    assert_close(nnspec.build(unpooling([3, height, 4]))(x), expected)


@pytest.mark.parametrize("arguments", [{"output_size": [6, 4]}, {"kernel_size": 5}])
def test_unpooling_to_a_size_that_misplaces_values_is_refused(arguments):
    report = nnspec.check(unpooling([3, 7, 5], **arguments))
    assert [fault.code for fault in report.diagnostics] == ["shape-mismatch"]


@pytest.mark.parametrize("name", ["CosineSimilarity", "PairwiseDistance"])
def test_a_distance_that_pairs_samples_with_one_another_is_a_warning(name):
    layer = {"type": name, "from": ["a", "b"]} | ({"dim": 2} if name == "CosineSimilarity" else {})
    for shape, codes in (([5], ["mixes-samples"]), ([3, 5], [])):
        report = nnspec.check({"inputs": {"a": [1, 5], "b": shape}, "layers": [layer]})
        assert [fault.code for fault in report.diagnostics] == codes


@pytest.mark.parametrize("init", [{"type": "constant", "val": 1e39}, {"type": "kaiming_normal", "a": 1e200}])
def test_an_init_that_pytorch_cannot_hold_is_an_error_of_ours(init):
    spec = {"input": [2], "layers": [{"type": "Linear", "out_features": 2}], "init": [{"weight": init}]}
    with pytest.raises(nnspec.NnspecError, match="cannot be built"):
        nnspec.build(spec)


def test_a_layer_that_fails_only_on_data_is_an_error_of_ours():
    index = {"type": "Constant", "name": "places", "shape": [1], "values": 7, "dtype": "int64"}
    layers = [index, {"type": "IndexSelect", "from": ["input", "places"], "dim": 1}]
    graph = nnspec.check({"input": [2], "layers": layers}).graph
    with pytest.raises(nnspec.NnspecError, match="fails on a random batch"):
        probe(graph, build(graph))
