"""A residual block works in place only where nothing can tell."""

import random

import pytest
import torch
import torchvision
from torch import nn
from torchvision.models.feature_extraction import create_feature_extractor

import nnspec
from nnspec.emitter import emit
from nnspec.validator import resolve

CONV = {"type": "Conv2d", "out_channels": 2, "kernel_size": 1}
BLOCK = {
    "input": [2, 4, 4],
    "layers": [
        CONV | {"name": "conv1"},
        {"type": "BatchNorm2d", "name": "bn1"},
        {"type": "ReLU", "name": "relu1"},
        CONV | {"name": "conv2"},
        {"type": "Add", "from": ["prev", "input"]},
        {"type": "ReLU", "name": "relu2"},
    ],
}


@pytest.fixture
def block():
    return nnspec.build(BLOCK, seed=0).eval()


@pytest.fixture
def x():
    return torch.randn(3, 2, 4, 4, generator=torch.Generator().manual_seed(1))


def by_hand(block, x):
    return block.relu2(block.conv2(block.relu1(block.bn1(block.conv1(x)))) + x)


def operators(model, x):
    with torch.profiler.profile() as profile:
        model(x)
    return {event.name for event in profile.events()}


def test_it_works_in_place_without_gradients_alone(block, x):
    changes = {"aten::relu_", "aten::add_"}
    assert not changes & operators(block, x)
    with torch.no_grad():
        assert operators(block, x) & {"aten::relu", "aten::add", *changes} == changes


def test_a_resnet_gives_torchvisions_bits():
    ours, theirs = nnspec.build("resnet18").eval(), torchvision.models.resnet18().eval()
    theirs.load_state_dict(ours.state_dict())
    x = torch.randn(2, 3, 32, 32)
    with torch.inference_mode():
        assert torch.equal(ours(x), theirs(x))


@pytest.mark.parametrize("name", ["conv1", "bn1", "relu1", "conv2", "relu2", "every layer"])
@pytest.mark.parametrize("kind", ["forward_hook", "forward_pre_hook"])
def test_what_a_hook_keeps_is_not_written_over(block, x, name, kind):
    kept = []

    def keep(_, inputs, *output):
        kept.extend((tensor, tensor.clone()) for tensor in (*inputs, *output))

    if name == "every layer":
        register = getattr(nn.modules.module, f"register_module_{kind}")
    else:
        register = getattr(block.get_submodule(name), f"register_{kind}")
    with register(keep), torch.no_grad():
        block(x)
    assert kept
    assert all(torch.equal(tensor, copy) for tensor, copy in kept)


@pytest.mark.parametrize(
    "names", [["relu1"], ["relu2"], ["conv1", "bn1"], ["conv1", "bn1", "relu1", "conv2"]]
)
def test_a_replaced_layer_is_called_and_the_input_stays(block, x, names):
    for name in names:
        setattr(block, name, nn.Identity())
    given = x.clone()
    with torch.no_grad():
        assert torch.equal(block(given), by_hand(block, x))
    assert torch.equal(given, x)


def test_a_sum_keeps_its_type_under_autocast(block, x):
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(block(x), by_hand(block, x), rtol=0, atol=0)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_tracers_and_compilers_see_the_plain_layers(block, x):
    with torch.no_grad():
        features = create_feature_extractor(block, ["bn1", "relu2"])(x)
        assert torch.equal(features["bn1"], block.bn1(block.conv1(x)))
        for compiled in (torch.compile(block, fullgraph=True, backend="eager"), torch.jit.script(block)):
            assert torch.equal(compiled(x), by_hand(block, x))


def random_spec(draw):
    names, layers = ["input"], []
    for index in range(8):
        layer = draw.choice([CONV, CONV, *({"type": kind} for kind in ("BatchNorm2d", "ReLU", "Identity"))])
        sources = [names[-1] if draw.random() < 0.85 else draw.choice(names)]
        if draw.random() < 0.3:
            layer, sources = {"type": "Add"}, [*sources, draw.choice(names)]
        names.append(f"n{index}")
        layers.append(layer | {"name": names[-1], "from": sources})
    return {"input": [2, 4, 4], "layers": layers, "outputs": [draw.choice(names[1:-1]), names[-1]]}


def test_no_wiring_loses_a_value_that_is_read_again(x):
    specs = [random_spec(random.Random(seed)) for seed in range(60)]
    assert sum("add_" in emit(resolve(nnspec.load(spec))).source for spec in specs) > 15
    for spec in specs:
        model, given = nnspec.build(spec).eval(), x.clone()
        expected = model(x)
        with torch.no_grad():
            torch.testing.assert_close(model(given), expected, rtol=0, atol=0)
        assert torch.equal(given, x)
