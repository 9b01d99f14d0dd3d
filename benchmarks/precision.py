"""Does bf16 learn as well as fp32? Five seeds of each, for classification, text and regression.

python benchmarks/precision.py --text shakespeare.txt --diamonds diamonds.csv
"""

from __future__ import annotations

import argparse
import tempfile
from statistics import mean, stdev

import numpy as np

import nnspec
from nnspec.cli.memory import keep_freed_memory


def recurrent(kind: str) -> dict[str, object]:
    return {
        "input": [28, 28],
        "layers": [
            {"type": "Linear", "out_features": 64},
            {"type": kind, "name": "rnn", "hidden_size": 256 if kind == "GRU" else 128},
            {"type": "Linear", "from": "rnn.last", "out_features": 1},
        ],
        "loss": "MSELoss",
        "optimizer": {"type": "Adam", "lr": 5e-3},
        "scheduler": "OneCycleLR",
        "train": {"epochs": 3},
    }


def series() -> tuple[np.ndarray, np.ndarray]:
    """The target is a decaying sum of one feature, which a recurrent layer can learn almost exactly."""
    x = np.random.default_rng(0).normal(size=(4000, 28, 28)).astype(np.float32)
    return x, x[:, :, 0] @ 0.8 ** np.arange(28, dtype=np.float32)[::-1]


def compare(label: str, spec: object, data: object, metric: str, changes: dict[str, object]) -> None:
    cells = []
    for precision in ("fp32", "bf16"):
        results = []
        for seed in range(5):
            with tempfile.TemporaryDirectory() as folder:
                values = changes | {"train.precision": precision}
                results.append(
                    nnspec.train(spec, data, out=f"{folder}/r", seed=seed, set=values, progress=False).result
                )
        scores = [(result["test"] or result["val"])[metric] for result in results]
        seconds = mean(result["train_seconds"] for result in results)
        cells.append(
            f"{results[0]['precision']} {mean(scores):.4f} +- {stdev(scores):.4f} in {seconds:.1f} s"
        )
    print(f"{label}, {metric}: {'; '.join(cells)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--text", help="a text file, for gpt")
    parser.add_argument("--diamonds", help="ggplot2's table, for price")
    parser.add_argument("--cifar", default="cifar10")
    parser.add_argument("--only", nargs="+")
    options = parser.parse_args()
    tasks = {
        "mnist_fast": ("mnist_fast", "mnist", "accuracy", {}),
        "fashion_cnn": ("fashion_cnn", "fashion-mnist", "accuracy", {"train.epochs": 2}),
        "cifar_cnn": ("cifar_cnn", options.cifar, "accuracy", {"train.epochs": 2}),
        "gpt": ("gpt", options.text, "perplexity", {"depth": 2, "train.epochs": 1, "train.steps": 150}),
        "lstm": (recurrent("LSTM"), series(), "mae", {}),
        "gru": (recurrent("GRU"), series(), "mae", {}),
        "price": (
            "price",
            options.diamonds,
            "mae",
            {"width": 512, "train.epochs": 3, "train.batch_size": 512},
        ),
    }
    keep_freed_memory()
    for name in options.only or tasks:
        if tasks[name][1] is not None:
            compare(name, *tasks[name])


if __name__ == "__main__":
    main()
