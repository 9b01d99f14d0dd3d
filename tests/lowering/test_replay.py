"""A replay against the function that it stands for, on other values than it was recorded with."""

import copy
import random
import warnings
from contextlib import nullcontext
from unittest.mock import Mock

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import nnspec
from nnspec.lowering import hardware
from nnspec.lowering.capture import Captured
from nnspec.lowering.replay import gradients_of
from nnspec.lowering.script import Scripted
from nnspec.runfolder.folder import RunFolder
from tests.catalog.agreement import BUILT_IN, ROWS
from tests.catalog.harness import Dice
from tests.catalog.test_built_layers import Built
from tests.catalog.trial import Trial
from tests.devices import on_each_device
from tests.recipe import test_losses as losses
from tests.recipe.support import Trainer, diagnostics
from tests.runner.support import assert_weights, batches_of, blobs, fit, plain_loop, spec

pytestmark = pytest.mark.filterwarnings("ignore")


def assert_replays(function, module, batches, device):
    """Returns whether it was replayed, and not run as written."""
    module.to(device)
    batches = [[x.to(device) for x in batch] for batch in batches]
    replayed = (Captured if device.type == "cuda" else Scripted)(function, module)
    start, runs = copy.deepcopy(module.state_dict()), []
    for run in (function, replayed):
        module.load_state_dict(start)
        torch.manual_seed(0)
        runs.append([])
        for batch in batches:
            runs[-1].append(copy.deepcopy([list(group) for group in run(*batch)]))
            for weight in module.parameters():
                weight.data.mul_(0.9)
        runs[-1].append(copy.deepcopy(module.state_dict()))
    assert_close(*runs, equal_nan=True, rtol=1e-4, atol=1e-4)
    return replayed.is_possible


def passes_of(subject, ports):
    def passes(*inputs):
        inputs = [x.detach().requires_grad_(x.is_floating_point()) for x in inputs]
        results = subject(
            {port: x * 1 if x.requires_grad else x for port, x in zip(ports, inputs, strict=True)}
        )
        total = sum(result.sin().sum() for result in results.values() if result.requires_grad)
        gradients = (
            gradients_of(total, [*inputs, *subject.module.parameters()]) if torch.is_tensor(total) else []
        )
        return gradients, [result.detach() for result in results.values()]

    return passes


@on_each_device
@pytest.mark.parametrize("name", BUILT_IN)
def test_every_layer(name, device):
    trials = (Trial(name, ROWS[name], ROWS[name].draw(Dice(f"{name} {seed}"))) for seed in range(60))
    valid = ((trial, oracle[1]) for trial in trials if (oracle := trial.plain()))
    for trial, ports in (next(valid), next(valid)):
        subject, batches = Built(trial, ports), [trial.tensors(size).values() for size in (3, 3, 2, 3, 2)]
        assert_replays(passes_of(subject, trial.inputs), subject.module, batches, device)


@on_each_device
@pytest.mark.parametrize("name", [name for name in losses.ROWS if hasattr(nn, name)])
def test_every_loss(name, device):
    dice = random.Random(name)
    drawn = (losses.draw(name, dice) for _ in range(200))
    valid = (
        case
        for case in drawn
        if all(d.severity != "error" for d in diagnostics(losses.make_spec(name, *case)))
    )
    for arguments, shapes in (next(valid) for _ in range(3)):
        written = losses.make_spec(name, arguments, shapes)
        trainer, fields = Trainer(written), [*written["inputs"], "label"]
        module = nn.ModuleList([trainer.model, trainer.objective])

        def passes(*inputs, trainer=trainer, fields=fields, module=module):
            found = trainer.losses(dict(zip(fields, inputs, strict=True)))
            return gradients_of(found.total, list(module.parameters())), found.means, found.weights

        batches = [
            [
                *(torch.randn(losses.BATCH, *shape) for shape in written["inputs"].values()),
                losses.make_target(name, arguments, shapes[0]).roll(turn, 0),
            ]
            for turn in range(3)
        ]
        assert_replays(passes, module, batches, device)


@on_each_device
@pytest.mark.parametrize(
    ("change", "is_replayed"),
    [
        (lambda x: x, True),
        (lambda x: x.flatten().view_as(x).T.clone().t_() + x.detach().mean(), True),
        (lambda x: x if x[0, 0] > 0 else -x, False),
        (lambda x: x * x[x > 0].mean(), False),
    ],
)
def test_a_course_that_depends_on_the_values_is_not_replayed(change, is_replayed, device):
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout())

    def passes(x):
        y = change(model(x))
        return gradients_of(y.sin().sum(), list(model.parameters())), [y.detach()]

    assert assert_replays(passes, model, torch.randn(6, 1, 5, 3), device) == is_replayed


@pytest.mark.parametrize("waits", [False, True])
def test_capturing_copies_inputs_in_and_results_out(waits, monkeypatch):
    """With a stand-in for CUDA, whose graph computes from the last inputs into the last results."""
    calls, graph = [], Mock()

    def function(x):
        if waits:
            warnings.warn("called a synchronizing CUDA operation", stacklevel=1)
        calls.append((x, 2 * x, x + 1))
        return [calls[-1][1]], [calls[-1][2], 4.0]

    def replay():
        x, doubled, raised = calls[-1]
        torch.mul(x, 2, out=doubled)
        torch.add(x, 1, out=raised)

    graph.replay = replay
    monkeypatch.setattr(
        torch, "cuda", Mock(CUDAGraph=lambda: graph, stream=nullcontext, graph=lambda *_, **__: nullcontext())
    )
    captured, batches = Captured(function, nn.Module()), torch.randn(4, 3)
    results = [(lasting[0].clone(), passing) for lasting, passing in map(captured, batches)]
    monkeypatch.undo()
    assert_close(results, [(2 * x, [x + 1, 4.0]) for x in batches])
    assert (captured.is_possible, len(calls)) == ((False, 4) if waits else (True, 2))


def test_a_literal_that_the_step_changes_starts_afresh():
    batches = torch.randn(3, 1, 2)
    assert assert_replays(
        lambda x: [[torch.tensor([1.0, 2.0]).add_(x)]], nn.Module(), batches, torch.device("cpu")
    )


def test_gradients_share_no_memory_and_lie_like_their_weights():
    a, b = (torch.randn(2, 3, 4, 4).to(memory_format=torch.channels_last).requires_grad_() for _ in range(2))
    first, second, unused = gradients_of(
        (a + b).flatten().square().sum(), [a, b, torch.ones(1).requires_grad_()]
    )
    assert_close([first, second], [2 * (a + b)] * 2, check_stride=True)
    assert first.data_ptr() != second.data_ptr()
    assert unused is None


def freeze(model):
    model.hidden.weight.requires_grad_(False)


def hook_a_layer(model):
    model.hidden.register_forward_hook(lambda layer, inputs, output: 2 * output)


def hook_a_weight(model):
    model.out.weight.register_hook(torch.neg)


def replace_values(model):
    model.out.bias.data = torch.ones_like(model.out.bias)


def change_an_argument(model):
    model[1].negative_slope = 0.5


@on_each_device
@pytest.mark.parametrize("change", [freeze, hook_a_layer, hook_a_weight, replace_values, change_an_argument])
def test_what_a_callback_changes_takes_effect(change, device):
    layers = spec()["layers"]
    written, data = (
        spec([layers[0], "LeakyReLU", layers[2]], train={"device": device.type, "cuda_graph": True}),
        blobs(24),
    )
    run = fit(written, data, callback=lambda row: change(row.model) if row["epoch"] == 1 else None)
    model = Trainer(written).model
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    plain_loop(model, optimizer, batches_of(data, 8), epochs=1)
    change(model)
    plain_loop(model, optimizer, batches_of(data, 8), epochs=1)
    assert_weights(run, model)


def test_a_callback_can_change_the_rate_of_a_rewritten_dropout():
    layers, data = spec()["layers"], blobs(128)
    layers = [layers[0] | {"out_features": 64}, {"type": "Dropout", "p": 1.0}, layers[2]]
    fast, plain = (
        fit(
            spec(layers, train={"batch_size": 128, "fast": fast}),
            data,
            callback=lambda row: setattr(row.model[1], "p", 0.0),
        )
        for fast in (True, False)
    )
    assert "word_dropout" in RunFolder(fast.path).manifest().plans["cpu"]["rewrites"]
    assert_weights(fast, plain.model)


def test_a_run_with_every_rewrite_of_another_processor_follows_the_plain_one(monkeypatch):
    monkeypatch.setattr(hardware, "has_wide_vectors", lambda: True)
    monkeypatch.setattr(hardware, "has_slow_blas", lambda: True)
    data = torch.randn(150, 1, 32, 32, generator=torch.manual_seed(0)), torch.arange(150) % 10
    runs = [
        fit(
            spec(
                nnspec.load("lenet").to_dict()["layers"],
                (1, 32, 32),
                train={"batch_size": 64, "fast": fast},
                params={"classes": 10},
            ),
            data,
        )
        for fast in (True, False)
    ]
    plan = RunFolder(runs[0].path).manifest().plans["cpu"]
    assert plan["replayed"]
    assert plan["slow_blas"]
    assert {"few_outputs", "few_inputs", "halving"} <= set(plan["rewrites"])
    assert_weights(runs[0], runs[1].model, tolerance=1e-4)
