"""How people train without nnspec. Each function trains for `epochs`, and calls `ended` after each.

The PyTorch peers train the plain module that nnspec.build gives, which is what a person would write.
"""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.nn import functional as F
from torch.utils.data import DataLoader, Dataset, TensorDataset
from torchvision import transforms
from workloads import Workload

import nnspec

Ended = Callable[[], None]
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class Pictures(Dataset):
    """As torchvision's MNIST and CIFAR10 serve their samples."""

    def __init__(self, images: np.ndarray, labels: np.ndarray, size: int) -> None:
        resize = [transforms.Resize(size)] if size != images.shape[1] else []
        self.transform = transforms.Compose([*resize, transforms.ToTensor(), transforms.Normalize(0.5, 0.5)])
        self.images, self.labels = images, labels

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        return self.transform(Image.fromarray(self.images[index])), int(self.labels[index])


def loader(workload: Workload) -> DataLoader:
    graph, (x, y) = workload.graph(), workload.data()
    size = graph.inputs["input"].shape[-1]
    samples = TensorDataset(torch.tensor(x), torch.tensor(y)) if x.ndim == 2 else Pictures(x, y, size)
    return DataLoader(samples, graph.recipe.train.batch_size, shuffle=True)


def prepared(workload: Workload) -> tuple[torch.Tensor, ...]:
    return tuple(map(torch.cat, zip(*loader(workload), strict=True)))


def loop(
    model: Any,
    batches: Callable[[], Iterable[Any]],
    epochs: int,
    ended: Ended,
    fused: bool,
    bf16: bool = False,
) -> None:
    optimizer = torch.optim.Adam(model.parameters(), 1e-3, fused=fused or None)
    for _ in range(epochs):
        for x, y in batches():
            optimizer.zero_grad()
            with torch.autocast(DEVICE, torch.bfloat16, enabled=bf16):
                loss = F.cross_entropy(model(x.to(DEVICE)), y.to(DEVICE))
            loss.backward()
            optimizer.step()
        loss.item()
        ended()


def tutorial(workload: Workload, epochs: int, ended: Ended) -> None:
    batches = loader(workload)
    loop(nnspec.build(workload.spec()).to(DEVICE), lambda: batches, epochs, ended, fused=False)


def careful(
    workload: Workload, epochs: int, ended: Ended, bf16: bool = False, compiled: bool = False
) -> None:
    x, y = (tensor.to(DEVICE) for tensor in prepared(workload))
    size, model = workload.graph().recipe.train.batch_size, nnspec.build(workload.spec()).to(DEVICE)

    def batches() -> Iterable[Any]:
        return ((x[rows], y[rows]) for rows in torch.randperm(len(x), device=DEVICE).split(size))

    loop(torch.compile(model) if compiled else model, batches, epochs, ended, fused=True, bf16=bf16)


def lightning(workload: Workload, epochs: int, ended: Ended, precision: Any = "32-true") -> None:
    import lightning as pl

    logging.disable(logging.WARNING)

    class Classifier(pl.LightningModule):
        def __init__(self) -> None:
            super().__init__()
            self.model = nnspec.build(workload.spec())

        def training_step(self, batch: Any) -> torch.Tensor:
            return F.cross_entropy(self.model(batch[0]), batch[1])

        def configure_optimizers(self) -> Any:
            return torch.optim.Adam(self.parameters(), 1e-3)

        def on_train_epoch_end(self) -> None:
            ended()

    quiet = dict.fromkeys(
        ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False
    )
    pl.Trainer(max_epochs=epochs, precision=precision, devices=1, **quiet).fit(Classifier(), loader(workload))


def keras(workload: Workload, epochs: int, ended: Ended, backend: str, policy: str = "float32") -> None:
    os.environ["KERAS_BACKEND"] = backend
    import keras
    from keras_models import translate

    keras.mixed_precision.set_global_policy(policy)
    graph, (x, y) = workload.graph(), prepared(workload)
    x = x.permute(0, 2, 3, 1).contiguous() if x.dim() == 4 else x.int()
    model = translate(graph)
    model.compile(keras.optimizers.Adam(1e-3), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    clock = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: ended())
    model.fit(x.numpy(), y.numpy(), graph.recipe.train.batch_size, epochs, verbose=0, callbacks=[clock])
