"""Each rewrite against the plain model: the same outputs, gradients and running statistics."""

import copy
import random
from functools import partial

import pytest
import torch
from torch.nn import functional as F

import nnspec
from nnspec.builder import build
from nnspec.lowering import Plan, hardware, kernels, lower, plan
from nnspec.lowering.kernels.attention import attend
from nnspec.lowering.kernels.products import through_onednn
from nnspec.lowering.planning import REWRITES, program_for, rewritten
from nnspec.lowering.precision import halved_calls
from nnspec.validator import resolve
from tests.devices import on_each_device

CPU = torch.device("cpu")
EXACT = [name for name in REWRITES if name != "mixed_precision"]


def layer(type, **arguments):
    return {"type": type, **arguments}


def conv(width, **arguments):
    return layer("Conv2d", **{"out_channels": width, "kernel_size": 3, "padding": 1, **arguments})


def graph_of(input, layers, batch=4096, **more):
    """A large declared batch passes every rewrite's threshold; the tests then run a small one."""
    key = "inputs" if isinstance(input, dict) else "input"
    return resolve(nnspec.load({key: input, "layers": layers, "train": {"batch_size": batch}, **more}))


def results(graph, model, chosen, inputs, training=True):
    model = copy.deepcopy(model).train(training)
    run = model if chosen is None else lower(graph, model, chosen, list(graph.outputs.values()), training)
    output = run(*inputs)
    output = output if chosen is None else output[0]
    output.backward(torch.randn(output.shape, generator=torch.Generator().manual_seed(1)).to(output))
    return {
        "output": output,
        **{n: p.grad for n, p in model.named_parameters()},
        **dict(model.named_buffers()),
    }


def assert_same(graph, inputs, names=EXACT, training=True):
    model = build(graph, seed=0)
    chosen = Plan("cpu", "fp32", dict.fromkeys(names, ()), slow_blas=True, traffic=1e-9)
    plain, fast = (results(graph, model, which, inputs, training) for which in (None, chosen))
    torch.testing.assert_close(fast, plain, rtol=2e-4, atol=2e-4)


POOL = layer("MaxPool2d", kernel_size=2)
HEAD = ["Flatten", layer("Linear", out_features=64), "ReLU", layer("Linear", out_features=3)]
ENCODER = layer("TransformerEncoder", num_layers=2, nhead=2, dim_feedforward=16, dropout=0.0)
CASES = {
    "pool_first": (
        [3, 9, 9],
        [conv(6), "Tanh", layer("MaxPool2d", kernel_size=3, stride=2, padding=1), *HEAD],
    ),
    "channels_last": ([1, 8, 8], [conv(4, padding_mode="reflect"), conv(6, groups=2, stride=2), *HEAD]),
    "idle_bias": ([3, 8, 8], [conv(6), "BatchNorm2d", *HEAD]),
    "late_bias": ([3, 8, 8], [conv(6), POOL, conv(5, bias=False), POOL, *HEAD]),
    "halving": ([3, 9, 7], [conv(8), POOL, *HEAD]),
    "fourier": ([24, 9, 8], [conv(24, kernel_size=5), "ReLU", conv(32, bias=False), POOL, *HEAD]),
    "few_inputs": ([2, 9, 8], [conv(5), conv(7, kernel_size=[4, 2], padding=[2, 0]), conv(3), *HEAD]),
    "few_outputs": (
        [2, 11, 12],
        [conv(5, kernel_size=[3, 4]), POOL, "ReLU", conv(7, padding=[2, 0]), *HEAD],
    ),
    "narrow_norm": ([3, 7, 6], [conv(6), "BatchNorm2d", conv(16), layer("BatchNorm2d", momentum=0.3), *HEAD]),
    "recurrence": ([6, 5], [layer("GRU", hidden_size=4), layer("RNN", hidden_size=3), *HEAD]),
    "attention": ([6, 8], [ENCODER, ENCODER | {"is_causal": True, "norm_first": True}]),
    "small_maps": ([128, 7, 6], [conv(128, stride=2), "ReLU", conv(8, kernel_size=[1, 2], padding=0), *HEAD]),
    "in_place": ([3, 8, 8], [conv(3), "ReLU", layer("Add", **{"from": ["prev", "input"]}), "ReLU", *HEAD]),
}


def test_every_rewrite_has_a_test():
    assert set(REWRITES) == {*CASES, "mixed_precision", "word_dropout"}


@pytest.mark.parametrize("name", CASES)
def test_a_rewrite_applies_and_changes_no_result(name):
    shape, layers = CASES[name]
    graph = graph_of(shape, layers)
    program = program_for(graph, list(graph.outputs.values()), True, Plan("cpu", "fp32", {}, traffic=1e-9))
    program = rewritten(program, "channels_last")[0] if name != "channels_last" else program
    assert rewritten(program, name)[1]
    torch.manual_seed(0)
    for training in (True, False):
        assert_same(graph, [torch.randn(5, *shape)], ["channels_last", name], training)


@pytest.mark.parametrize("seed", range(30))
def test_all_rewrites_together_on_random_networks(seed):
    dice = random.Random(seed)
    layers = []
    for stage in range(dice.randint(1, 3)):
        width = dice.choice([3, 6, 8, 16])
        layers.append(conv(width, name=f"c{stage}", bias=dice.random() < 0.7, freeze=dice.random() < 0.1))
        norm = layer("BatchNorm2d", freeze=dice.random() < 0.3)
        skip = layer("Add", **{"from": ["prev", f"c{stage}"]})
        layers += dice.sample([norm, "ReLU", "LeakyReLU", "GELU", "Identity", skip], dice.randint(0, 3))
        layers += dice.choice([[], [POOL], [POOL], [layer("MaxPool2d", kernel_size=2, ceil_mode=True)]])
    shape = [dice.choice([1, 3]), dice.randint(8, 13), dice.randint(8, 13)]
    torch.manual_seed(seed)
    assert_same(graph_of(shape, layers + HEAD), [torch.randn(4, *shape)])


def test_a_lone_filter_before_a_norm_trains_on_one_sample():
    assert_same(graph_of([3, 8, 8], [conv(1), "BatchNorm2d", *HEAD]), [torch.randn(1, 3, 8, 8)])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_halving_breaks_ties_as_pytorch_does(dtype):
    x = torch.randint(3, (2, 8, 7, 6)).to(dtype).requires_grad_()
    gradient = torch.randn(2, 8, 3, 3, dtype=dtype)
    ours, theirs = (torch.autograd.grad(y, x, gradient)[0] for y in (kernels.halve(x), F.max_pool2d(x, 2)))
    assert torch.equal(ours, theirs)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_choosing_by_bits_is_exact_and_keeps_nan(dtype):
    x = (torch.randint(-2, 3, (2, 8, 6, 6)) * torch.tensor([1, 1e-30, 1e30, torch.inf, 3, 0.5])).nan_to_num(0)
    x = x.to(dtype).requires_grad_()
    for ours, theirs in [
        (kernels.rectify(x.clone()), x.relu()),
        (kernels.halve(x, rectified=True), F.max_pool2d(x, 2).relu()),
    ]:
        gradient = torch.randn_like(theirs)
        assert torch.equal(ours, theirs)
        assert torch.equal(*(torch.autograd.grad(y, x, gradient)[0] for y in (ours, theirs)))
    for sign in (1, -1):
        nans = torch.full_like(x, torch.nan).copysign(sign).requires_grad_()
        assert kernels.rectify(nans.clone()).isnan().all()
        assert kernels.halve(nans, rectified=True).isnan().all()


def assert_convolves(kernel, plain, x, tolerance, weights):
    ours, theirs = kernel(x).float(), plain(x)
    gradient = torch.randn_like(theirs)
    for mine, right in zip(
        *([y, *torch.autograd.grad(y, [x, *weights], gradient)] for y in (ours, theirs)), strict=True
    ):
        assert (mine - right).norm() <= tolerance * right.norm()


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("seed", range(40))
def test_waves_on_any_geometry(seed, monkeypatch):
    dice = random.Random(seed)
    torch.manual_seed(seed)
    monkeypatch.setattr(kernels.fourier, "_BYTES_OF_FILTERS", dice.choice([2**11, 2**24]))
    window = [dice.randint(1, 6), dice.randint(1, 6)]
    padding = dice.choice(["same", "valid", [dice.randint(0, 7), dice.randint(0, 3)]])
    size = [side + dice.randint(0, 9) for side in window]
    if seed % 4 == 0:
        window, padding, size = 3, 1, [dice.randint(1, 2), dice.randint(1, 2)]
    module = torch.nn.Conv2d(dice.randint(8, 12), dice.randint(8, 12), window, padding=padding)
    x = torch.randn(3, module.in_channels, *size).relu().requires_grad_()
    for dtype, tolerance in [("float32", 1e-5), ("bfloat16", 0.015)]:
        kernel = partial(kernels.convolve_waves, module, least_batch=1, dtype=dtype)
        assert_convolves(kernel, module, x, tolerance, list(module.parameters()))


def test_waves_are_for_wide_layers_and_large_batches():
    def waved(name, **values):
        return plan(resolve(nnspec.load(name, values)), CPU, "fp32").rewrites.get("fourier", [])

    assert "conv2" in waved("alexnet")
    assert not waved("alexnet", **{"train.batch_size": 1})
    assert not waved("cifar_cnn")


@pytest.mark.parametrize("seed", range(16))
def test_recurrence_with_any_arguments(seed):
    dice = random.Random(seed)
    kind = dice.choice([layer("GRU"), layer("GRU"), layer("RNN"), layer("RNN", nonlinearity="relu")])
    count, both, has_bias = dice.randint(1, 2), dice.random() < 0.5, dice.random() < 0.7
    inputs = {"x": [5, 3], "state": [count * (1 + both), 4], "padding": {"shape": [5], "dtype": "bool"}}
    tensors = [
        torch.randn(3, 5, 3),
        torch.randn(3, *inputs["state"]),
        torch.arange(5) > torch.tensor([[0], [2], [5]]),
    ]
    wiring = {"input": "x", "hx": "start", "key_padding_mask": "padding"}
    if seed % 2:
        del inputs["padding"], tensors[2], wiring["key_padding_mask"]
    layers = [
        layer("Linear", name="start", out_features=4, **{"from": "state"}),
        layer("Linear", name="first", out_features=3, **{"from": "x"}),
        kind
        | {"name": "rnn", "hidden_size": 4, "num_layers": count, "bidirectional": both, "bias": has_bias}
        | {"from": wiring | {"input": "first"}},
        layer("Mean", dim=1),
        layer("Mul", **{"from": ["prev", "rnn.last"]}),
    ]
    assert_same(graph_of(inputs, layers), tensors, ["recurrence"])


def test_products_through_onednn_stay_in_fp32_and_leave_no_setting_behind():
    before, (a, b) = torch.backends.mkldnn.matmul.fp32_precision, torch.randn(2, 3, 200, 200)
    with through_onednn(), through_onednn():
        product = a @ b
    torch.testing.assert_close(product.double(), a.double() @ b.double(), rtol=0, atol=2e-4)
    assert torch.backends.mkldnn.matmul.fp32_precision == before


def test_indices_of_a_pool_keep_it_in_its_place():
    unpool = layer("MaxUnpool2d", kernel_size=2, **{"from": ["pool", "pool.indices"]})
    graph = graph_of([3, 8, 8], [conv(8), "ReLU", POOL | {"name": "pool"}, unpool])
    assert_same(graph, [torch.randn(4, 3, 8, 8)])


@pytest.mark.parametrize("is_causal", [False, True])
def test_attention_with_padding_and_another_sequence(is_causal):
    wiring = {"query": "x", "key": "memory", "value": "memory", "key_padding_mask": "padding"}
    layers = [layer("MultiheadAttention", num_heads=2, is_causal=is_causal, **{"from": wiring})]
    graph = graph_of({"x": [5, 16], "memory": [5, 16], "padding": {"shape": [5], "dtype": "bool"}}, layers)
    padding = torch.arange(5) < torch.tensor([[0], [2], [5]])
    inputs = [torch.randn(3, 5, 16), torch.randn(3, 5, 16), padding]
    assert_same(graph, inputs)
    assert "attention" in plan(graph, CPU, "fp32").rewrites
    q, k, v = torch.randn(3, 3, 2, 5, 4)
    sees = ~padding[:, None, None]
    torch.testing.assert_close(attend(q, k, v, sees, 1e-9), F.scaled_dot_product_attention(q, k, v, sees))
    expected = F.scaled_dot_product_attention(q, k[:, :1], v[:, :1], is_causal=is_causal, enable_gqa=True)
    torch.testing.assert_close(attend(q, k[:, :1], v[:, :1], None, 1e-9, is_causal, None, True), expected)


def test_long_attention_takes_a_mask_in_bf16():
    q, k, v = torch.randn(3, 1, 1, 600, 4).bfloat16()
    mask = torch.full((600, 600), -torch.inf).triu(1)
    with torch.autocast("cpu", torch.bfloat16):
        mixed = attend(q, k, v, mask.bfloat16())
    torch.testing.assert_close(mixed, F.scaled_dot_product_attention(q.float(), k.float(), v.float(), mask))


@pytest.mark.parametrize("p", [0.002, 0.005, 0.1, 0.3, 0.5, 0.9])
def test_word_dropout_has_dropouts_distribution(p):
    torch.manual_seed(0)
    x = torch.ones(400, 10, 25, 8).contiguous(memory_format=torch.channels_last).requires_grad_()
    y = kernels.drop_out(torch.nn.Dropout(p), x)
    y.sum().backward()
    assert torch.equal(x.grad, y)
    assert y.max().item() == pytest.approx(1 / (1 - p), rel=1e-4)
    dropped = (y == 0).permute(0, 2, 3, 1).reshape(-1, 8).double()
    # Four standard errors, for each of the eight draws in a word, and for their correlations.
    assert (dropped.mean(0) - p).abs().max() < 4 * (p * (1 - p) / len(dropped)) ** 0.5
    assert (dropped.T.corrcoef() - torch.eye(8)).abs().max() < 4 / len(dropped) ** 0.5
    assert not torch.equal(y, kernels.drop_out(torch.nn.Dropout(p), x))


@on_each_device
@pytest.mark.parametrize("name", ["mnist_bn_cnn", "gpt", "bilstm", "crnn"])
def test_mixed_precision_is_close_to_fp32_and_evaluates_in_fp32(name, device):
    graph = resolve(nnspec.load(name))
    value = next(iter(graph.inputs.values()))
    shape = [4, *(size if isinstance(size, int) else size.usual for size in value.shape[1:])]
    inputs = [torch.randn(shape) if value.tensor.is_float else torch.randint(1, 9, shape)]
    inputs = [x.to(device) for x in inputs]
    model, chosen = build(graph, seed=0).to(device), plan(graph, device, "bf16", fast=False)
    if name == "bilstm" and not hardware.has_native_bf16(device):
        assert not chosen.rewrites
        return
    assert chosen.rewrites["mixed_precision"]
    runs = []
    for which in (None, chosen):
        torch.manual_seed(0)
        runs.append(results(graph, model, which, inputs))
    plain, mixed = runs
    assert mixed["output"].dtype == torch.float32
    assert 0 < (mixed["output"] - plain["output"]).norm() < 0.03 * plain["output"].norm()
    gradients = [torch.cat([run[n].flatten() for n, _ in model.named_parameters()]) for run in runs]
    assert F.cosine_similarity(*gradients, dim=0) > 0.98
    with torch.no_grad():
        evaluated = lower(graph, model.eval(), chosen, list(graph.outputs.values()), False)(*inputs)[0]
        assert torch.equal(evaluated, model(*inputs))


@pytest.mark.parametrize(
    "name", ["fourier", "few_outputs", "few_inputs", "narrow_norm", "halving", "recurrence"]
)
def test_a_rewrite_in_bf16_is_close_to_fp32(name):
    shape, layers = CASES[name]
    graph, inputs = graph_of(shape, layers, batch=2**17), [torch.randn(32, *shape)]
    model = build(graph, seed=0)
    chosen = Plan("cpu", "bf16", dict.fromkeys(REWRITES, ()), traffic=1e-9)
    runs = [results(graph, model, which, inputs) for which in (None, chosen)]
    assert 0 < (runs[1]["output"] - runs[0]["output"]).norm() < 0.03 * runs[0]["output"].norm()
    gradients = [torch.cat([run[n].flatten() for n, _ in model.named_parameters()]) for run in runs]
    assert F.cosine_similarity(*gradients, dim=0) > 0.98


def test_a_random_activation_trains_in_fp16():
    torch.manual_seed(0)
    graph, inputs = graph_of([3, 8, 8], [conv(8), "RReLU", *HEAD]), [torch.randn(4, 3, 8, 8)]
    model, outputs = build(graph, seed=0), []
    for which in (None, plan(graph, CPU, "fp16")):
        torch.manual_seed(0)
        outputs.append(results(graph, model, which, inputs)["output"])
    assert 0 < (outputs[1] - outputs[0]).norm() < 0.1 * outputs[0].norm()


def test_depthwise_convolutions_that_are_slow_in_bf16_stay_in_fp32():
    changes = {"plain": {}, "strided": {"stride": 2}, "large": {"kernel_size": 5}}
    layers = [conv(32, name=name, groups=32, **change) for name, change in changes.items()]
    graph = graph_of([32, 16, 16], [*layers, *HEAD])
    program = program_for(graph, list(graph.outputs.values()), True, Plan("cpu", "bf16", {}))
    assert {call.path for call in halved_calls(program)} & set(changes) == {"plain"}


def test_the_output_layer_and_raw_features_stay_in_fp32():
    layers = [layer("Linear", name=name, out_features=512) for name in ("first", "middle", "last")]
    changed = plan(graph_of([512], layers), CPU, "bf16").rewrites["mixed_precision"]
    # The last one is listed because its input is widened again.
    assert list(changed) == ["middle", "last"]
    graph = graph_of([512], layers)
    program, _ = rewritten(
        program_for(graph, list(graph.outputs.values()), True, Plan("cpu", "bf16", {})), "mixed_precision"
    )
    assert [call.path for call in program.calls if getattr(call.layer, "options", {}).get("dtype")] == [
        "middle"
    ]


def test_the_plan_is_storable_and_can_be_turned_off():
    graph = resolve(nnspec.load("lenet"))
    chosen = plan(graph, CPU, "auto")
    assert chosen.precision == "fp32"
    assert Plan.from_json(chosen.to_json()) == chosen
    assert "max-pool before the activation" in str(chosen)
    assert plan(resolve(nnspec.load("alexnet")), CPU, "auto", fast=False) == Plan("cpu", "fp32", {})


def test_a_plan_of_the_first_release_is_read():
    stored = {"device": "cpu", "precision": "fp32", "captured": False, "slow_blas": True}
    plan = Plan.from_json(stored | {"rewrites": {"onednn": ["fc"], "in_place": ["1"]}})
    assert plan == Plan("cpu", "fp32", {"in_place": ["1"]}, slow_blas=True)


def test_the_plan_for_a_gpu(monkeypatch):
    monkeypatch.setattr(hardware, "gpu_memory", lambda device: 8 * 2**30)

    def planned(name, **train):
        graph = resolve(nnspec.load(name, {f"train.{key}": value for key, value in train.items()}))
        return plan(graph, torch.device("cuda"), "auto")

    usual = planned("alexnet")
    assert (usual.precision, set(usual.rewrites), usual.replayed) == (
        "fp32",
        {"pool_first", "in_place"},
        False,
    )
    assert planned("alexnet", cuda_graph=True).replayed
    assert not planned("alexnet", cuda_graph=True, batch_size=1024).replayed
    assert not planned("lenet", cuda_graph=True, accumulate=2).replayed
