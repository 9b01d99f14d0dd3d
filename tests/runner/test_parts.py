"""The runner's parts that need no model."""

import csv
import json
import random
import signal
from pathlib import Path

import numpy as np
import pytest
import torch

from nnspec.cli.results import show_scores, write_predictions
from nnspec.diagnostics import RunError
from nnspec.graph.recipe import LossTerm
from nnspec.runfolder.folder import RunFolder, extend_history
from nnspec.runner import signals
from nnspec.runner.batching import Batches
from nnspec.runner.devices import choose_device
from nnspec.runner.meters import Meter
from nnspec.runner.randomness import isolated
from nnspec.runner.weights import Weights, read_weights, weight_files, write_files


def test_batches_cover_each_sample_once():
    for samples in range(1, 30):
        for size in range(2, 9):
            for pairs in (False, True):
                batches = Batches(samples, size, pairs)
                parts = [range(samples)[batches.span(index)] for index in range(batches.count)]
                assert [sample for part in parts for sample in part] == list(range(samples))
                assert min(map(len, parts)) >= min(samples, 1 + pairs)
            dropping = Batches(samples, size, drop_last=True)
            lengths = [len(range(samples)[dropping.span(index)]) for index in range(dropping.count)]
            assert lengths == [size] * (samples // size)


def measured(kind, measures, scores, target, predictions=lambda scores: scores, ignored=None):
    meter = Meter(
        LossTerm("", None, (), None, kind=kind, ignored=ignored), measures, predictions, lambda x: x
    )
    return meter.results({name: rows.double().sum(0) for name, rows in meter.measure(scores, target).items()})


def test_ignored_targets_count_in_no_metric():
    generator = torch.Generator().manual_seed(0)
    scores, target = torch.randn(9, 5, 8, generator=generator), torch.randint(8, (9, 5), generator=generator)
    results = measured(
        "class", ["accuracy", "top5", "perplexity"], scores, target, lambda x: x.softmax(-1), 0
    )
    scores, target = scores[target != 0], target[target != 0]
    ranks = (scores > scores.gather(1, target[:, None])).sum(1)
    expected = [(ranks < 1).float().mean(), (ranks < 5).float().mean()]
    expected.append(torch.nn.functional.cross_entropy(scores, target).exp())
    assert [results[name] for name in ("accuracy", "top5", "perplexity")] == pytest.approx(
        list(map(float, expected)), rel=1e-5
    )


def test_binary_metrics_are_of_the_positive_class():
    scores, target = (
        torch.tensor([[0.9], [0.8], [0.7], [0.1], [0.2]]),
        torch.tensor([[1.0], [0], [0], [1], [0]]),
    )
    expected = {"accuracy": 2 / 5, "precision": 1 / 3, "recall": 1 / 2, "f1": 2 / 5, "iou": 1 / 4}
    assert measured("binary", ["f1"], scores, target) == pytest.approx(expected)


def test_errors_of_numbers():
    results = measured(
        "number", ["r2"], torch.tensor([[2.5], [0], [2], [8]]), torch.tensor([[3], [-0.5], [2], [7]])
    )
    assert [results[name] for name in ("mae", "mse", "r2")] == pytest.approx([0.5, 0.375, 1 - 1.5 / 29.1875])


def test_the_generators_resume_through_json_and_are_handed_back():
    def draws():
        return torch.rand(1).item(), random.gauss(), np.random.randn()

    with isolated(torch.device("cpu")) as randomness:
        draws()
        state = json.loads(json.dumps(randomness.state()))
        expected = draws()
        randomness.load_state(state)
        with isolated(torch.device("cpu")) as inner:
            inner.seed(5)
        assert draws() == expected


def test_a_signal_waits_but_is_never_lost():
    seen = []
    with pytest.raises(SystemExit, match="143"), signals.deferred() as request:
        signal.raise_signal(signal.SIGTERM)
        signal.raise_signal(signal.SIGINT)
        seen.append(request.signal)
    assert seen == [signal.SIGTERM]


def test_weight_files_hold_tied_and_channels_last_weights():
    from safetensors.torch import load_model

    def make():
        model = torch.nn.Sequential(
            torch.nn.Conv2d(2, 2, 3), torch.nn.Conv2d(2, 2, 3), torch.nn.BatchNorm2d(2)
        )
        model[1].weight = model[0].weight
        return model

    saved, by_library, by_us = make().to(memory_format=torch.channels_last), make(), make()
    write_files(RunFolder("."), weight_files("w.safetensors", Weights(saved).whole()))
    load_model(by_library, "w.safetensors")
    Weights(by_us).load(read_weights(RunFolder("."), "w.safetensors"))
    for model in (by_library, by_us):
        torch.testing.assert_close(model.state_dict(), saved.state_dict())
    Path("w.safetensors").write_bytes(Path("w.safetensors").read_bytes()[:-1])
    with pytest.raises(RunError, match="damaged"):
        read_weights(RunFolder("."), "w.safetensors")


def test_the_history_keeps_every_bit():
    first = {"epoch": 1, "loss": 0.1 + 0.2, "train_seconds": 1.5}
    second = {"epoch": 2, "loss": 1e-30, "train_seconds": 2.0, "r2": -1.0}
    text = extend_history(extend_history("", first | {"r2": float("nan")}), second)
    RunFolder(".").write_text("history.csv", text)
    assert RunFolder(".").history() == [first, second]


@pytest.mark.parametrize("name", ["tpu", "cuda:x", "cuda:99"])
def test_a_device_that_is_not_there(name):
    with pytest.raises(RunError, match="device"):
        choose_device(name)


def test_labels_stay_text_in_a_spreadsheet():
    labels = ["=1+1", "@x", "-2+3", "-1", "a,\nb", "007"]
    write_predictions([{"input": "+a.png", "prediction": label} for label in labels], Path("out.csv"))
    with Path("out.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["prediction"] for row in rows] == ["'=1+1", "'@x", "'-2+3", "-1", "a,\nb", "007"]
    assert rows[0]["input"] == "'+a.png"


def test_scores_show_each_class_and_no_control_character():
    classes = [
        {"class": name, "samples": 2, "accuracy": 0.5, "precision": None} for name in ("a\x1b[2J", "b")
    ]
    text = show_scores({"loss": 0.25, "samples": 4, "per_class": classes, "confusion": [[1, 1], [0, 2]]})
    assert "\x1b" not in text
    assert text.splitlines()[-1].split() == ["b", "0", "2"]
