"""Imported specs against their originals, compared here apart from the import's own check."""

import copy
import random
import tomllib
from collections import OrderedDict

import pytest
import torch
import torch.nn.functional as F
import torchvision
from torch import nn

import nnspec
from nnspec.convert.importing import import_module
from nnspec.convert.importing.checking import check
from nnspec.convert.importing.inputs import Input, read_inputs
from tests.importing.originals import ORIGINALS, Custom, Gpt, LeNet, MnistExample, Vit, arm


def assert_same(module, spec, input, batch=5):
    built = nnspec.build(tomllib.loads(spec.to_toml())).eval()
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.add_(0.02 * torch.randn_like(parameter))
        built.load_state_dict(module.state_dict())
        tensors = [each.random(batch, 19) for each in read_inputs(module, input).values()]
        results = []
        for model in (module.eval(), built):
            torch.manual_seed(1)
            results.append(model(*tensors))
    torch.testing.assert_close(results[1], results[0], rtol=1e-3, atol=1e-4)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ORIGINALS)
def test_a_spec_computes_what_its_original_does(name):
    make, input = ORIGINALS[name]
    module = make()
    assert_same(module, nnspec.from_module(module, input=input), input)


@pytest.mark.parametrize(
    "name", ["mlp", "lenet", "fashion_cnn", "mnist_bn_cnn", "mnist_four_conv", "cifar_cnn"]
)
def test_a_built_model_comes_back(name):
    input = nnspec.load(name).to_dict()["input"]
    ours, theirs = nnspec.summary(nnspec.from_module(nnspec.build(name), input)), nnspec.summary(name)
    assert (ours.parameters, ours.macs) == (theirs.parameters, theirs.macs)


def test_defaults_and_inferred_arguments_are_left_out():
    pool = {"type": "MaxPool2d", "kernel_size": 2}
    assert nnspec.from_module(LeNet(), [1, 32, 32]).to_dict()["layers"] == [
        *({"type": "Conv2d", "name": "conv1", "out_channels": 6, "kernel_size": 5}, "ReLU", pool),
        *({"type": "Conv2d", "name": "conv2", "out_channels": 16, "kernel_size": 5}, "ReLU", pool),
        *("Flatten", {"type": "Linear", "name": "fc1", "out_features": 120}, "ReLU"),
        *({"type": "Linear", "name": "fc2", "out_features": 84}, "ReLU"),
        {"type": "Linear", "name": "fc3", "out_features": 10},
    ]


def test_resnet50_is_one_block_and_four_repeats():
    module = torchvision.models.resnet50()
    spec = nnspec.from_module(module, [3, 32, 32])
    tree = spec.to_dict()
    assert len(spec.to_toml().splitlines()) < 40
    assert list(tree["blocks"]) == ["Bottleneck"]
    assert [layer["repeat"] for layer in tree["layers"] if "repeat" in layer] == [3, 4, 6, 3]
    assert_same(module, spec, [3, 32, 32], batch=2)


@pytest.mark.parametrize(
    "make",
    [
        lambda: torchvision.models.mobilenet_v2(width_mult=0.25, num_classes=3),
        lambda: torchvision.models.DenseNet(4, (3, 2), 8, num_classes=3),
        lambda: torchvision.models.VisionTransformer(32, 8, 2, 2, 8, 16, 0.1, 0.1, num_classes=3),
        lambda: torchvision.models.SwinTransformer([4, 4], 8, [2, 2], [2, 2], [3, 3], num_classes=3),
    ],
)
def test_torchvision_families(make):
    module = make()
    assert_same(module, nnspec.from_module(module, [3, 32, 32]), [3, 32, 32])


def random_module(dice, depth):
    """Nested containers of every kind, with a width of 4 throughout."""
    if depth == 0:
        return dice.choice(
            [nn.Linear(4, 4, dice.random() < 0.5), nn.BatchNorm1d(4), nn.Tanh(), nn.Identity()]
        )
    parts = [random_module(dice, dice.randrange(depth)) for _ in range(dice.randint(1, 3))]
    parts += [copy.deepcopy(parts[-1]) for _ in range(dice.randint(0, 3))]
    picks = [(dice.randrange(len(parts)), dice.random(), dice.random()) for _ in range(len(parts))]

    def wired(self, x):
        seen = [x]
        for index, near, far in picks:
            y = self.parts[index](seen[-1] if near < 0.7 else seen[0])
            seen.append(y + seen[int(far * len(seen))] if near < 0.3 else y - x if near > 0.9 else y)
        return seen[-1]

    def chained(self, x):
        for part in self.parts:
            x = part(x) + x
        return x

    kind = dice.choice([wired, chained, None])
    return Custom(kind, parts=nn.ModuleList(parts)) if kind else nn.Sequential(*parts)


@pytest.mark.filterwarnings("ignore:.*never read")
@pytest.mark.parametrize("seed", range(40))
def test_random_nestings(seed):
    module = nn.Sequential(random_module(random.Random(seed), 3))
    assert_same(module, nnspec.from_module(module, [4]), [4])


def test_the_module_and_the_random_numbers_stay_as_they_were():
    module = MnistExample().train()
    module.conv.eval()
    before, random_state = copy.deepcopy(module), torch.get_rng_state()
    nnspec.from_module(module, [1, 28, 28])
    torch.testing.assert_close(module.state_dict(), before.state_dict(), rtol=0, atol=0)
    for ours, theirs in zip(module.modules(), before.modules(), strict=True):
        assert (ours.training, vars(ours).keys()) == (theirs.training, vars(theirs).keys())
    assert torch.equal(random_state, torch.get_rng_state())


def test_a_lazy_module_stays_lazy():
    module = nn.Sequential(nn.LazyConv1d(3, 2), nn.LazyBatchNorm1d(), nn.Flatten(), nn.LazyLinear(2))
    assert nnspec.summary(nnspec.from_module(module, [2, 5])).parameters == 15 + 6 + 26
    assert module[0].has_uninitialized_params()


def test_dropout_is_found_in_a_module_that_is_evaluating():
    layers = nnspec.from_module(MnistExample().eval(), [1, 28, 28]).to_dict()["layers"]
    assert {"type": "Dropout", "p": 0.2} in layers


def test_a_head_for_training_keeps_its_weights_and_is_no_output():
    def run(self, x):
        return (self.aux(x), self.net(x)) if self.training else self.net(x)

    module = Custom(run, net=arm(), aux=nn.Linear(4, 2))
    imported = import_module(module, [4])
    assert list(imported.graph.outputs) == ["net"]
    assert imported.notes[0].startswith("aux: a result in training alone")
    assert_same(module, imported.spec, [4])


def test_ties_freezes_and_inits_carry_over():
    module = Gpt()
    module.transformer.wpe.requires_grad_(False)
    built = nnspec.build(nnspec.from_module(module, {"shape": [9], "dtype": torch.long}))
    assert built.lm_head.weight is built.transformer.wte.weight
    assert [key for key, each in built.named_parameters() if not each.requires_grad] == [
        "transformer.wpe.weight"
    ]
    gamma = nnspec.build(nnspec.from_module(Vit(), [3, 8, 8])).get_parameter("blocks.1.gamma")
    assert torch.equal(gamma, torch.full((8,), 1e-4))


def set_by_its_constructor():
    def stage(width):
        layers = {
            "conv": nn.Conv1d(16, width, 3),
            "norm": nn.BatchNorm1d(width),
            "last": nn.Conv1d(width, 16, 1),
        }
        nn.init.kaiming_normal_(layers["conv"].weight, mode="fan_out")
        nn.init.normal_(layers["last"].weight, std=0.02)
        nn.init.constant_(layers["norm"].weight, 0.1)
        return nn.Sequential(OrderedDict(layers))

    module = nn.Sequential(stage(64), stage(128), nn.Linear(64, 64), nn.Linear(64, 32))
    for layer in module[2:]:
        nn.init.uniform_(layer.weight, -0.3, 0.3)
        nn.init.zeros_(layer.bias)
    return module


def test_a_lone_bias_and_a_parametrized_weight_keep_their_init():
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(32, 32), nn.Linear(32, 1))
    nn.init.normal_(module[0].weight, std=0.02)
    nn.init.constant_(module[1].bias, -4.6)
    nn.utils.parametrizations.weight_norm(module[0])
    built = nnspec.build(nnspec.from_module(module, [32]), seed=1)
    assert built[0].weight.std().item() == pytest.approx(0.02, rel=0.1)
    assert built[1].bias.item() == pytest.approx(-4.6)


@pytest.mark.parametrize("chosen", [{"weight": torch.eye(64)}, {"bias": torch.tensor([5.0, -5, 9])}])
def test_chosen_values_are_not_taken_for_a_random_draw(chosen):
    module = nn.Sequential(nn.Linear(64, len(*chosen.values())))
    module[0].load_state_dict(chosen, strict=False)
    with pytest.warns(UserWarning, match="no usual init"):
        assert "init" not in nnspec.from_module(module, [64]).to_dict()


def test_the_constructors_init_becomes_rules():
    torch.manual_seed(0)
    module = set_by_its_constructor()
    spec = nnspec.from_module(module, [16, 68])
    assert spec.to_dict()["init"] == [
        {"match": "BatchNorm1d", "weight": {"type": "constant", "val": 0.1}},
        {"match": "Linear", "weight": {"type": "uniform", "a": -0.3, "b": 0.3}, "bias": "zeros"},
        {"match": "*.conv.weight", "weight": {"type": "kaiming_normal", "mode": "fan_out"}},
        {"match": "*.last.weight", "weight": {"type": "normal", "std": 0.02}},
    ]
    for key, ours in nnspec.build(spec, seed=1).named_parameters():
        theirs = module.get_parameter(key)
        assert ours.norm().item() == pytest.approx(theirs.norm().item(), rel=4 / ours.numel() ** 0.5)


def test_default_weights_need_no_rule_and_trained_ones_are_told_of():
    torch.manual_seed(0)
    module = LeNet()
    assert "init" not in nnspec.from_module(module, [1, 32, 32]).to_dict()
    optimizer = torch.optim.Adam(module.parameters(), 0.01)
    for _ in range(20):
        optimizer.zero_grad()
        F.cross_entropy(module(torch.rand(4, 1, 32, 32)), torch.arange(4)).backward()
        optimizer.step()
    with pytest.warns(UserWarning, match="train.weights"):
        assert "init" not in nnspec.from_module(module, [1, 32, 32]).to_dict()


def test_a_weight_that_the_spec_cannot_freeze_is_told_of():
    module = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)).requires_grad_(False)
    with pytest.warns(UserWarning, match=r"^1.weight, 1.bias: frozen in the module"):
        nnspec.from_module(module, [4])


class WithExtraState(nn.Linear):
    def get_extra_state(self):
        return {}


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: nn.Conv1d(3, 2, 1), "nn.Sequential"),
        (lambda: nn.Sequential(WithExtraState(4, 2)), "a dict as 0._extra_state"),
        (
            lambda: nn.Sequential(nn.TransformerEncoderLayer(4, 2, 8, 0, nn.GELU("tanh"), batch_first=True)),
            "approximate",
        ),
    ],
)
def test_a_module_that_no_spec_can_hold_is_refused(make, words):
    with pytest.raises(nnspec.SpecError, match=words):
        nnspec.from_module(make(), [3, 4])


def test_no_grad_stops_the_gradient():
    make, input = ORIGINALS["no_grad"]
    built = nnspec.build(nnspec.from_module(make(), input))
    built(torch.randn(2, 4)).sum().backward()
    assert {key for key, each in built.named_parameters() if each.grad is not None} == {
        "head.weight",
        "head.bias",
    }


@pytest.mark.parametrize(
    ("right", "wrong"), [("p = 0.2", "p = 0.25"), ('"Dropout2d"', '"Dropout"'), ("ReLU", "GELU")]
)
def test_the_check_sees_a_changed_spec(right, wrong):
    module, inputs = MnistExample(), {"input": Input((1, 28, 28))}
    text = nnspec.from_module(module, [1, 28, 28]).to_toml()
    assert right in text
    with pytest.raises(nnspec.SpecError, match="differs"):
        check(module, nnspec.check(tomllib.loads(text.replace(right, wrong))).graph, inputs, [], [0])


class Reversal(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.view_as(x)

    @staticmethod
    def backward(context, gradient):
        return -gradient


def through_a_view(self, x):
    x = x * 2
    x[:, 0].mul_(3)
    return x + 1


def assigns(self, x):
    out = torch.zeros_like(x)
    out[:, ::2] = x[:, :2]
    return out


@pytest.mark.parametrize(
    ("run", "words", "source"),
    [
        (lambda self, x: x if x.sum() > 0 else -x, "depends on the data", "x.sum() > 0"),
        (lambda self, x: x * x.max().item(), "depends on the data", ".item()"),
        (lambda self, x: x[x > 0], "depends on the data", "x[x > 0]"),
        (lambda self, x: torch.fft.fft(x).real, "fft has no layer", "torch.fft"),
        (lambda self, x: x @ x.t(), "across the samples", "x @ x.t()"),
        (lambda self, x: x + x[0], "indexes the batch", "x[0]"),
        (lambda self, x: F.dropout(x), "in evaluation too", "F.dropout(x)"),
        (
            lambda self, x: x if self.training else x.softmax(1),
            "Softmax is applied only in evaluation",
            "softmax",
        ),
        (lambda self, x: self.rnn(x[:, None])[0], "batch_first=False", "self.rnn"),
        (lambda self, x: self.net(x / len(x)), "first differs from the module at net.0", "len(x)"),
        (lambda self, x: x * len(x), "result differs", ""),
        (lambda self, x: self.net(x[:, 1:]), "fails on this input", "self.net"),
        (lambda self, x: Reversal.apply(x), "autograd Function", "view_as"),
        (lambda self, x: x.sum(), "the result", ""),
        (lambda self, x: x if random.random() < 1e-9 else -x, "random numbers", ""),
        (through_a_view, "changed in place", "x + 1"),
        (assigns, "assigns to more", "out[:, ::2]"),
    ],
)
def test_what_no_spec_can_say_is_refused_at_its_line(run, words, source):
    with pytest.raises(nnspec.SpecError) as refusal:
        nnspec.from_module(Custom(run, net=arm(), rnn=nn.RNN(4, 4)), [4])
    (diagnostic,) = refusal.value.diagnostics
    assert words in diagnostic.message
    assert source in diagnostic.location.text


@pytest.mark.parametrize(
    "input", [None, "3,4", [0], [4.0], {}, {"shape": [4], "dtype": "float16"}, [[4], [4]]]
)
def test_a_wrong_input_is_refused(input):
    with pytest.raises(nnspec.SpecError):
        nnspec.from_module(arm(), input)


def test_a_spec_with_constants_trains():
    spec = nnspec.from_module(Gpt(), {"shape": [9], "dtype": "int64"})
    ids = torch.randint(1, 19, (40, 9)).numpy()
    recipe = {"loss": "CrossEntropyLoss", "train": {"epochs": 3}}
    first, *_, last = nnspec.train(spec.to_dict() | recipe, data=(ids, ids)).history
    assert last["train_loss"] < first["train_loss"]


def test_a_closure_over_the_original_is_refused_before_it_changes_it():
    norm = nn.BatchNorm1d(4)
    with pytest.raises(nnspec.SpecError, match="closure"):
        nnspec.from_module(Custom(lambda self, x: norm(x), norm=norm), [4])
    assert norm.num_batches_tracked == 0


def test_an_input_too_large_to_check_is_refused():
    with pytest.raises(nnspec.NnspecError, match="memory"):
        nnspec.from_module(nn.Sequential(nn.Conv2d(3, 4, 1)), [3, 10**6, 10**6])
