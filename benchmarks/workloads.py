"""The models of the training benchmark, with made-up data in the form that users have it."""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

import nnspec
from nnspec.cli.memory import keep_freed_memory
from nnspec.graph import Graph
from nnspec.validator import resolve

HERE = Path(__file__).parent
LEAST_BATCHES_ON_GPU = 64


class Workload(NamedTuple):
    source: str
    sample: tuple[int, ...]
    """As stored: uint8 pixels with the channels last, or token ids."""
    batches: int
    changes: dict[str, object] | None = None

    def spec(self, **train: object) -> nnspec.Spec:
        """Every contender trains with Adam at a fixed rate, on all the samples."""
        tree = nnspec.load(self.source, self.changes).to_dict()
        tree.pop("scheduler", None)
        return nnspec.load(
            tree
            | {
                "loss": "CrossEntropyLoss",
                "optimizer": {"type": "Adam", "lr": 1e-3},
                "data": {"val_split": 0},
                "train": {"batch_size": tree["train"]["batch_size"], **train},
            }
        )

    def graph(self) -> Graph:
        return resolve(self.spec())

    def data(self) -> tuple[np.ndarray, np.ndarray]:
        batches = max(self.batches, LEAST_BATCHES_ON_GPU) if torch.cuda.is_available() else self.batches
        dice, count = np.random.default_rng(0), batches * self.graph().recipe.train.batch_size
        high, dtype = (2000, np.int64) if len(self.sample) == 1 else (256, np.uint8)
        return dice.integers(high, size=(count, *self.sample), dtype=dtype), np.arange(count) % 10

    def train(self, epochs: int, ended: Callable[[float], None], **train: object) -> None:
        """As the command line does. The peers write no checkpoints, so the time for those is left out."""
        keep_freed_memory()
        spec, data = self.spec(epochs=epochs, **train), self.data()
        with tempfile.TemporaryDirectory() as folder:
            nnspec.train(
                spec,
                data,
                out=f"{folder}/run",
                progress=False,
                callback=lambda row: ended(row["train_seconds"]),
            )


WORKLOADS = {
    "mlp": Workload("mlp", (28, 28), 400),
    "lenet": Workload("lenet", (28, 28), 200),
    "fashion_cnn": Workload("fashion_cnn", (28, 28), 16),
    "mnist_bn_cnn": Workload("mnist_bn_cnn", (28, 28), 16),
    "mnist_four_conv": Workload("mnist_four_conv", (28, 28), 16),
    "cifar_cnn": Workload("cifar_cnn", (32, 32, 3), 8),
    "alexnet": Workload("alexnet", (28, 28), 1, {"train.batch_size": 64}),
    "resnet18": Workload(
        "resnet18", (64, 64, 3), 3, {"input": [3, 64, 64], "classes": 10, "train.batch_size": 64}
    ),
    "lstm": Workload(str(HERE / "specs/lstm.toml"), (64,), 16),
    "transformer": Workload(str(HERE / "specs/transformer.toml"), (64,), 8),
}
