"""A built module is the one that a person would write, and is treated as any other by PyTorch."""

import copy
import pickle
import subprocess
import sys
from itertools import pairwise

import pytest
import torch
from torch import nn

import nnspec


def conv(a, b, kernel, *, stride=1, padding=0, norm=False, pool=None, dropout=None):
    layers = [nn.Conv2d(a, b, kernel, stride, padding), *[nn.BatchNorm2d(b)] * norm, nn.ReLU()]
    return layers + ([nn.MaxPool2d(*pool)] if pool else []) + ([nn.Dropout(dropout)] if dropout else [])


def dense(*widths, dropout=None):
    layers = [nn.Flatten()]
    for a, b in pairwise(widths[:-1]):
        layers += [nn.Linear(a, b), nn.ReLU()] + ([nn.Dropout(dropout)] if dropout else [])
    return [*layers, nn.Linear(*widths[-2:])]


BY_HAND = {
    "mlp": lambda: dense(784, 256, 10),
    "lenet": lambda: conv(1, 6, 5, pool=[2]) + conv(6, 16, 5, pool=[2]) + dense(400, 120, 84, 10),
    "alexnet": lambda: [
        *conv(1, 96, 11, stride=4, pool=[3, 2]),
        *conv(96, 256, 5, padding=2, pool=[3, 2]),
        *conv(256, 384, 3, padding=1),
        *conv(384, 384, 3, padding=1),
        *conv(384, 256, 3, padding=1, pool=[3, 2]),
        *dense(256, 4096, 4096, 10, dropout=0.5),
    ],
    "fashion_cnn": lambda: [
        *conv(1, 32, 5, pool=[2], dropout=0.3),
        *conv(32, 64, 5, pool=[2], dropout=0.3),
        *dense(1024, 512, 10),
    ],
    "mnist_bn_cnn": lambda: [
        *conv(1, 64, 3, padding=1, norm=True, pool=[2]),
        *conv(64, 128, 3, padding=1, norm=True, pool=[2]),
        *dense(6272, 1024, 10, dropout=0.5),
    ],
    "mnist_four_conv": lambda: [
        *(nn.Conv2d(1, 28, 3, padding=1), nn.Conv2d(28, 64, 3, padding=1), nn.MaxPool2d(2)),
        *(nn.Conv2d(64, 64, 3, padding=1), nn.Conv2d(64, 64, 3, padding=1), nn.MaxPool2d(2)),
        *dense(3136, 10),
    ],
    "cifar_cnn": lambda: [
        *conv(3, 16, 3, padding=1),
        *(layer for _ in range(3) for layer in conv(16, 16, 3, padding=1, norm=True)),
        nn.MaxPool2d(2),
        *dense(4096, 128, 32, 10),
    ],
}
SMALL = {
    "lenet": {},
    "gpt": {"layers.2.repeat": 2},
    "resnet18": {"input": [3, 32, 32], **{f"layers.{index}.width": 8 for index in range(4, 8)}},
}


def example(spec):
    (shape,) = nnspec.summary(spec).inputs.values()
    return torch.randint(9, (2, 12)) if "T" in shape else torch.randn(2, *shape[1:])


@pytest.mark.parametrize("name", BY_HAND)
def test_a_reference_spec_equals_the_model_written_by_hand(name):
    tree = {key: value for key, value in nnspec.load(name).to_dict().items() if key != "init"}
    tree |= {"input": [1, 67, 67]} if name == "alexnet" else {}
    built, x = nnspec.build(tree, seed=3), example(tree)
    torch.manual_seed(3)
    by_hand = nn.Sequential(*BY_HAND[name]())
    results = []
    for model in (built, by_hand):
        torch.manual_seed(4)
        output = model(x)
        output.square().sum().backward()
        results.append([output, *model.state_dict().values(), *(p.grad for p in model.parameters())])
    torch.testing.assert_close(*results, rtol=0, atol=0)


@pytest.fixture(scope="module", params=SMALL)
def case(request):
    spec = nnspec.load(request.param, SMALL[request.param])
    model, x = nnspec.build(spec, seed=0).eval(), example(spec)
    return model, x, model(x)


def test_copies_compute_the_same_with_weights_of_their_own(case):
    model, x, expected = case
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert torch.equal(twin(x), expected)
        assert [name for name, _ in twin.named_parameters()] == [name for name, _ in model.named_parameters()]
        assert {id(p) for p in twin.parameters()}.isdisjoint(id(p) for p in model.parameters())


def test_a_pickle_opens_in_a_fresh_process():
    spec = nnspec.load("gpt", SMALL["gpt"])
    model, x = nnspec.build(spec).eval(), example(spec)
    torch.save((model, x, model(x).detach()), "model.pt")
    code = "import torch; m, x, y = torch.load('model.pt', weights_only=False); assert m(x).allclose(y)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_every_layer_is_called_through_its_hooks(case):
    model, x, _ = case
    leaves = {name: m for name, m in model.named_modules() if not [*m.children()] and "out_proj" not in name}
    seen = []
    handles = [m.register_forward_hook(lambda *_, name=name: seen.append(name)) for name, m in leaves.items()]
    model(x)
    for handle in handles:
        handle.remove()
    assert seen == list(leaves)


def test_it_compiles_as_one_graph_and_exports(case):
    model, x, expected = case
    torch.testing.assert_close(torch.compile(model, fullgraph=True, backend="eager")(x), expected)
    torch.testing.assert_close(torch.export.export(model, (x,)).module()(x), expected)


def test_a_frozen_norm_keeps_its_statistics_in_training():
    layers = [{"type": "Sequential", "freeze": True, "layers": ["BatchNorm1d", "Dropout"]}, "BatchNorm1d"]
    model = nnspec.build({"input": [4], "layers": layers}).train()
    model(torch.randn(8, 4))
    counts = [int(value) for name, value in model.state_dict().items() if name.endswith("tracked")]
    assert counts == [0, 1]
    assert model.get_submodule("0.1").training
    assert [p.requires_grad for p in model.parameters()] == [False, False, True, True]


def test_a_named_input_can_be_passed_by_its_name():
    model = nnspec.build({"inputs": {"x": [4]}, "layers": ["ReLU", "Tanh"]})
    assert torch.equal(model(x=torch.ones(1, 4)), torch.ones(1, 4).tanh())


def test_a_chain_can_be_sliced():
    model, x = nnspec.build("lenet"), torch.randn(2, 1, 32, 32)
    assert [name for name, _ in model[2:4].named_children()] == ["2", "conv2"]
    assert model[:3].conv1 is model[0] is model.conv1
    assert torch.equal(model[3:](model[:3](x)), model(x))


def test_a_block_that_is_a_chain_can_be_sliced():
    block = nnspec.build("unet", set={"width": 2, "depth": 1}).body.encode
    assert list(block[:-1]) == list(block)[:-1]
