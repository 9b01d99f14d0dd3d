"""Metrics, evaluation and prediction, against values worked out from the plain model."""

import math
import random
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

import nnspec
from nnspec.diagnostics import RunError
from nnspec.runner import statistics
from tests.data.support import embedded, write
from tests.runner.support import MLP, blobs, fit, save_blobs, spec

STILL = {"type": "SGD", "lr": 0.0}


def test_the_loss_of_an_epoch_is_averaged_by_sample():
    layers = [{"type": "Linear", "out_features": 1}]
    init = [{"match": "Linear", "weight": "zeros", "bias": "zeros"}]
    written = spec(layers, (1,), "MSELoss", {"batch_size": 4, "epochs": 1}, optimizer=STILL, init=init)
    run = fit(written, (torch.ones(5, 1), torch.tensor([0.0, 0, 0, 0, 1])))
    assert run.history[0]["train_loss"] == pytest.approx(0.2)


def test_classification_by_class():
    x, y = blobs(41, seed=1)
    metrics = ["accuracy", "f1", "precision", "recall", "top5"]
    run = fit(spec(train={"metrics": metrics, "epochs": 1}), {"train": blobs(16), "test": (x, y)})
    probabilities = run.model(x).softmax(1).detach()
    predicted = probabilities.argmax(1)
    confusion = torch.bincount(y * 3 + predicted, minlength=9).view(3, 3)
    recall, precision = (confusion.diag() / confusion.sum(axis) for axis in (1, 0))
    scores = run.evaluate((x, y))
    expected = {
        "loss": F.cross_entropy(run.model(x), y).item(),
        "accuracy": (predicted == y).float().mean().item(),
        "f1": (2 * recall * precision / (recall + precision)).nan_to_num().mean().item(),
        "precision": precision.nan_to_num().mean().item(),
        "recall": recall.mean().item(),
        "top5": 1,
    }
    assert run.test == pytest.approx(expected)
    assert {name: scores[name] for name in expected} == pytest.approx(expected)
    assert (scores["samples"], scores["confusion"]) == (41, confusion.tolist())
    assert [row["accuracy"] for row in scores["per_class"]] == pytest.approx(recall.tolist())
    wrong = sorted((predicted != y).nonzero()[:, 0].tolist(), key=lambda i: -probabilities[i].max())
    assert [mistake["index"] for mistake in run.result["details"]["mistakes"]] == wrong[:16] != []


def test_binary_classification():
    x, y = blobs(30, classes=2)
    run = fit(spec([{"type": "Linear", "out_features": 1}], loss="BCEWithLogitsLoss"), (x, y))
    scores = run.evaluate((x, y))
    assert scores["accuracy"] == pytest.approx(((run.model(x)[:, 0] > 0) == y).float().mean().item())
    assert [row["samples"] for row in scores["per_class"]] == [15, 15]


def test_one_hot_rows_under_a_binary_loss_count_as_one_class():
    x, y = blobs(30)
    run = fit(spec(loss="BCEWithLogitsLoss"), {"train": (x, y), "test": (x, y)})
    assert run.test["accuracy"] == pytest.approx((run.model(x).argmax(1) == y).float().mean().item())
    assert len(run.result["details"]["confusion"]) == 3


def test_a_loss_with_weights_of_its_own_predicts_classes():
    x, y = blobs(30)
    loss = {"type": "AdaptiveLogSoftmaxWithLoss", "n_classes": 3, "cutoffs": [2]}
    run = fit(spec(MLP[:2], loss=loss, train={"epochs": 8}), {"train": (x, y), "test": (x, y)})
    right = [int(row["prediction"]) == label for row, label in zip(run.predict(x), y.tolist(), strict=True)]
    assert sum(right) / 30 == pytest.approx(run.test["accuracy"])
    assert run.test["accuracy"] > 0.6


def test_regression_is_reported_in_the_users_units():
    x, _ = blobs(50)
    y = torch.stack([1000 * x[:, 0] + 5e4, x[:, 1] - x[:, 2]], 1)
    written = spec([{"type": "Linear", "out_features": 2}], loss="MSELoss", data={})
    del written["data"]["normalize"]
    run = fit(written, {"train": (x[:30], y[:30]), "test": (x[30:], y[30:])})
    miss = torch.tensor([row["prediction"] for row in run.predict(x[30:])]) - y[30:]
    r2 = 1 - miss.square().mean(0) / y[30:].var(0, correction=0)
    assert run.test["mae"] == pytest.approx(miss.abs().mean().item(), rel=1e-3)
    assert run.test["r2"] == pytest.approx(r2.mean().item(), rel=1e-3)
    assert run.test["r2"] > 0.5


def test_r2_of_a_constant_is_left_out_and_breaks_nothing():
    data = blobs(10)[0], torch.ones(10)
    run = fit(spec([{"type": "Linear", "out_features": 1}], loss="MSELoss"), {"train": data, "test": data})
    assert run.test["r2"] is None
    assert "train_r2" not in run.history[0]


def test_segmentation_leaves_ignored_pixels_out():
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(10, 3, 4, 4, generator=generator)
    y = x.argmax(1).masked_fill(torch.rand(10, 4, 4, generator=generator) < 0.3, 255)
    layers = [{"type": "Conv2d", "out_channels": 3, "kernel_size": 1}]
    run = fit(
        spec(layers, (3, 4, 4), {"type": "CrossEntropyLoss", "ignore_index": 255}),
        {"train": (x, y), "test": (x, y)},
    )
    predicted, actual = run.model(x).argmax(1)[y != 255], y[y != 255]
    overlaps = [
        ((predicted == c) & (actual == c)).sum() / ((predicted == c) | (actual == c)).sum() for c in range(3)
    ]
    assert run.test == pytest.approx(
        {
            "loss": F.cross_entropy(run.model(x), y, ignore_index=255).item(),
            "accuracy": (predicted == actual).float().mean().item(),
            "iou": sum(overlaps).item() / 3,
        }
    )


def test_perplexity_leaves_label_smoothing_out():
    Path("text.txt").write_text("the cat sat on the mat. " * 40)
    layers = [
        {"type": "Embedding", "num_embeddings": "${vocab}", "embedding_dim": 8},
        MLP[2] | {"out_features": "${vocab}"},
    ]
    data = {"val_split": 0.2, "fields": {"input": {"type": "text", "tokenizer": "char", "sets": "vocab"}}}

    def validation(smoothing):
        loss = {"type": "CrossEntropyLoss", "target": "input.next", "label_smoothing": smoothing}
        written = spec(
            layers, {"shape": [8], "dtype": "int64"}, loss, data=data, params={"vocab": 4}, optimizer=STILL
        )
        return fit(written, "text.txt").history[0]

    assert validation(0.3)["val_perplexity"] == pytest.approx(math.exp(validation(0.0)["val_loss"]), rel=1e-5)


def test_several_losses_are_each_reported():
    losses = [
        {"type": "CrossEntropyLoss", "name": "kind", "from": "out"},
        {"type": "MSELoss", "name": "copy", "from": "back", "target": "input", "scale": 0.5},
    ]
    layers = [*MLP, {"type": "Linear", "name": "back", "from": "hidden", "out_features": 4}]
    x, y = blobs(13)
    run = fit(spec(layers, loss=losses, outputs=["out", "back"]), {"train": (x, y), "test": (x, y)})
    logits, copy = run.model(x)
    kind, squared = F.cross_entropy(logits, y).item(), F.mse_loss(copy, x).item()
    found = [run.test[name] for name in ("loss", "loss_kind", "loss_copy", "mae")]
    assert found == pytest.approx([kind + 0.5 * squared, kind, squared, F.l1_loss(copy, x).item()])


def test_edit_distances_match_the_textbook():
    def distance(a, b):
        row = list(range(len(b) + 1))
        for i, x in enumerate(a, 1):
            before, row = row, [i]
            for j, y in enumerate(b, 1):
                row.append(min(before[j] + 1, row[-1] + 1, before[j - 1] + (x != y)))
        return row[-1]

    draw = random.Random(0)
    read, actual = ([[draw.randint(-1, 2) for _ in range(width)] for _ in range(300)] for width in (7, 4))
    pairs = [
        [[symbol for symbol in ids if symbol >= 0] for ids in pair] for pair in zip(read, actual, strict=True)
    ]
    expected = [[1, a == b, distance(a, b), len(b)] for a, b in pairs]
    assert statistics.edits(torch.tensor(read), torch.tensor(actual)).tolist() == expected


def test_predictions_come_in_the_users_labels_with_the_runs_preprocessing():
    x, y = blobs(60)
    names = ["007", "=cat", "dog"]
    lines = [
        f"{','.join(map(str, (100 * row + 50).tolist()))},{names[label]}"
        for row, label in zip(x, y, strict=True)
    ]
    Path("table.csv").write_text("\n".join(["a,b,c,d,label", *lines]))
    written = spec(train={"epochs": 5})
    del written["data"]["normalize"]
    run = nnspec.load_run(fit(written, "table.csv").path)
    probabilities = run.model((x - x.mean(0)) / x.std(0, correction=0)).softmax(1).detach()
    rows = run.predict("table.csv")
    assert [row["prediction"] for row in rows] == [names[index] for index in probabilities.argmax(1)]
    assert [row["probability"] for row in rows] == pytest.approx(probabilities.amax(1).tolist(), abs=0.02)
    assert not run.model.training


def test_evaluation_without_data_scores_the_part_that_was_held_out():
    run = fit(spec(data={"val_split": 0.25}), save_blobs(train=40))
    scores = run.evaluate(progress=False)
    assert (scores["samples"], scores["loss"]) == (
        run.result["samples"]["val"],
        pytest.approx(run.result["val"]["loss"]),
    )
    save_blobs(train=44)
    with pytest.raises(RunError, match="has changed"):
        run.evaluate()


@pytest.mark.parametrize("outputs", [3, 1200])
def test_the_confusion_covers_the_classes_however_many_outputs_there_are(outputs):
    x, y = blobs(45)
    names = [["a", "b", "c"][label] for label in y]
    run = fit(spec([{"type": "Linear", "out_features": outputs}]), (x, names), epochs=8)
    expected = torch.bincount(y * 3 + run.model(x).argmax(1), minlength=9).view(3, 3)
    assert run.evaluate((x, names))["confusion"] == expected.tolist()


@pytest.mark.parametrize("text", ["a,b,c,d,label\n" + "1,2,3,4,x\n4,3,2,1,y\n" * 10, None])
def test_the_data_that_a_run_divided_is_divided_again_by_the_runs_own_seed(text):
    written = spec() if text else embedded(4, target="input.next")
    source = write("t.csv", text) if text else write("t.txt", "abcab\n" * 40)
    run = fit(written, source, seed=5, set={"data.val_split": 0.2, "data.test_split": 0.3})
    scores = run.evaluate(source)
    assert (scores["samples"], scores["loss"]) == (run.result["samples"]["test"], run.test["loss"])
