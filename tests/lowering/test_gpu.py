"""Whole runs on a GPU. `make gpu` runs these, and the other tests that take a device."""

import numpy as np
import pytest
import torch

import nnspec
from nnspec.catalog.augmentations import AUGMENTATIONS
from nnspec.lowering.capture import Captured
from nnspec.runner import loop
from tests.data.support import dense, everything, noise, opened, per_pixel
from tests.data.test_augmentation import MOVING, step_of
from tests.devices import needs_gpu
from tests.runner.support import assert_same_run, busy_spec, fit, save_pictures

pytestmark = needs_gpu


def train(out, device, **settings):
    values = {f"train.{key}": value for key, value in settings.items()}
    return nnspec.train("mnist_fast", "mnist-sample", out=out, device=device, set=values, progress=False)


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
@pytest.mark.parametrize("cuda_graph", [False, True])
def test_a_gpu_learns_as_the_cpu_does(precision, cuda_graph):
    expected = train("cpu", "cpu", precision="fp32").history[-1]["train_loss"]
    run = train("gpu", "cuda", precision=precision, cuda_graph=cuda_graph)
    assert run.history[-1]["train_loss"] == pytest.approx(expected, rel=0.05)


def test_a_run_on_a_gpu_repeats_bit_for_bit():
    first, second = (train(out, "cuda").model.state_dict() for out in ("a", "b"))
    torch.testing.assert_close(first, second, rtol=0, atol=0)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_graph_changes_no_bit(precision, monkeypatch):
    data, prepare, replays = save_pictures(), Captured._prepare, []
    monkeypatch.setattr(Captured, "_prepare", lambda *given: replays.append(prepare(*given)) or replays[-1])
    for graph in (False, True):
        fit(busy_spec({"device": "cuda", "precision": precision, "cuda_graph": graph}), data, out=str(graph))
    assert [replay is not None for _, replay in replays] == [True, True]
    assert_same_run("False", "True")


@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
def test_the_host_never_waits_within_an_epoch(monkeypatch):
    settle, looks = loop.Loop._settle, []

    def settling(self, waits=True):
        # The first epoch captures the graphs, and the end of each waits for its sums.
        looks.append(waits)
        torch.cuda.set_sync_debug_mode("error" if self._state.progress.epoch and not waits else "default")
        settle(self, waits)

    monkeypatch.setattr(loop.Loop, "_settle", settling)
    monkeypatch.setattr(loop, "_SECONDS_BETWEEN_LOOKS", 0)
    try:
        fit(
            busy_spec({"device": "cuda", "cuda_graph": True, "clip_grad_norm": 1.0, "ema": True}),
            save_pictures(600),
        )
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert looks.count(True) == 3 < looks.count(False)


@pytest.mark.parametrize("entry", list(AUGMENTATIONS), ids=lambda entry: entry.__name__)
def test_augmentation_is_that_of_the_cpu(entry):
    source = (noise(24, 8, 8, 3), np.arange(24) % 3)
    split = opened(dense([3, 8, 8], augment=[step_of(entry)]), source).train
    assert_alike(everything(split.to("cuda"), seed=1), everything(split, seed=1))


@pytest.mark.parametrize("entry", MOVING, ids=lambda entry: entry.__name__)
def test_masks_are_resized_and_moved_as_on_the_cpu(entry):
    source = (noise(24, 12, 12, 3), noise(24, 12, 12) % 2)
    split = opened(per_pixel(augment=[step_of(entry)]), source).train
    assert_alike(everything(split.to("cuda"), seed=1), everything(split, seed=1))


def assert_alike(ours, expected):
    """The CPU resizes bytes, and a nearest pixel may fall the other way."""
    for name, value in expected.items():
        assert ours[name].is_cuda
        assert ((ours[name].cpu() - value).abs() > 0.05).float().mean() < 0.01
