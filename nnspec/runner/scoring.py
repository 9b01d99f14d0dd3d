"""Passes a split through the model, each sample exactly once."""

from __future__ import annotations

import base64
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import torch
from torch import Tensor

from nnspec.builder.objective import Batch, Weights
from nnspec.catalog.metrics import Metric, predicts_text
from nnspec.data import Codec, Split
from nnspec.graph import Graph
from nnspec.graph.recipe import LossTerm, Target
from nnspec.runfolder.folder import Row
from nnspec.runner.batching import Batches, needs_pairs
from nnspec.runner.meters import columns_of, is_binary
from nnspec.runner.network import Network
from nnspec.runner.randomness import Randomness, derive
from nnspec.runner.statistics import NOTHING
from nnspec.runner.tally import Tally, field_of

_MOST_MISTAKES = 16
_WIDEST_CONFUSION = 1000
_BATCHES_UNSETTLED = 32

Pause = Callable[[], object]
"""Called before each batch, to end the scoring by raising."""


class Mistake(NamedTuple):
    probability: float
    position: int
    label: int
    prediction: int


class Scorer:
    def __init__(
        self, network: Network, split: Split, metrics: list[Metric], codec: Codec, randomness: Randomness
    ) -> None:
        self._network, self._metrics, self._codec, self._randomness = network, metrics, codec, randomness
        self._split = split.to(network.device)

    def metrics(self, pause: Pause) -> Row:
        tally = Tally(self._network.objective, self._metrics, self._codec)
        self._fill(tally, pause)
        return tally.results()

    def review(self, pause: Pause) -> tuple[Row, dict[str, Any]]:
        """The metrics, and for a classifier also its classes, its confusion and its worst mistakes."""
        objective = self._network.objective
        details: dict[str, Any] = {"samples": len(self._split)}
        index = next(
            (index for index, term in enumerate(objective.terms) if _class_count(term, self._codec)), None
        )
        if index is None:
            return self.metrics(pause), details
        review = _Review(self._network, self._metrics, self._codec, index)
        self._fill(review, pause, review.expect)
        term = objective.terms[index]
        names = list(self._codec.classes(field_of(term)) or map(str, range(_class_count(term, self._codec))))
        present, predicted = review.sums(index)["classes"][1:]
        # A model may have more outputs than the data has classes.
        shown = max(len(names), int((present + predicted).nonzero().max()) + 1 if present.any() else 0)
        names += [f"(output {number})" for number in range(len(names), shown)]
        gathered = (Mistake(*mistake) for own in self._network.world.gather(review.worst) for mistake in own)
        mistakes = [self._describe(mistake, names) for mistake in _worst(list(gathered))]
        details["per_class"] = _by_class(review.sums(index)["classes"], names)
        if len(names) <= _WIDEST_CONFUSION:
            details["confusion"] = _matrix(self._network.world.gather(list(review.pairs.items())), len(names))
        return review.results(), details | {"mistakes": mistakes}

    @torch.no_grad()
    def _fill(self, tally: Tally, pause: Pause, announce: Callable[[Tensor], None] | None = None) -> None:
        network, world = self._network, self._network.world
        network.set_training(False)
        network.replica.agree()
        # Some layers are random even in evaluation.
        self._randomness.seed(derive(network.graph.recipe.train.seed, "score", world.rank))
        for number, indices in enumerate(in_order(network.graph, len(self._split)), 1):
            pause()
            own, counts = world.share_of(indices)
            if announce:
                announce(own)
            with network.replica.piece(is_last=True, is_repeated=len(indices) < world.size):
                network.replica.forward(self._split.batch(own), tally if counts else None)
            if number % _BATCHES_UNSETTLED == 0:
                tally.settle()
        tally.load_state(world.gather(tally.state()))

    def _describe(self, mistake: Mistake, names: Sequence[str]) -> dict[str, Any]:
        picture = self._split.picture(mistake.position)
        return {
            "index": mistake.position,
            "input": self._split.name(mistake.position),
            "label": names[mistake.label],
            "prediction": names[mistake.prediction],
            "probability": mistake.probability,
            "picture": base64.b64encode(picture).decode() if picture else None,
            "text": self._split.text(mistake.position),
        }


def in_order(graph: Graph, samples: int) -> Iterator[Tensor]:
    """The indices of each batch, for evaluation or prediction."""
    pairs = needs_pairs(graph, graph.calls, training=False) is not None
    batches, indices = Batches(samples, graph.recipe.train.batch_size, pairs), torch.arange(samples)
    return (indices[batches.span(number)] for number in range(batches.count))


def defined(results: Row) -> dict[str, float | None]:
    """As JSON holds them."""
    return {name: value if math.isfinite(value) else None for name, value in results.items()}


class _Review(Tally):
    """Also counts what was taken for what, and keeps the wrong answers that the model was surest of."""

    def __init__(self, network: Network, metrics: list[Metric], codec: Codec, index: int) -> None:
        super().__init__(network.objective, metrics, codec, [("accuracy", index)])
        self._index = index
        self.pairs: Counter[tuple[int, int]] = Counter()
        """By the actual and the predicted class."""
        self.worst: list[Mistake] = []

    def expect(self, indices: Tensor) -> None:
        self._positions = indices

    def add(self, tensors: Sequence[Tensor], batch: Batch, means: Sequence[Tensor], weights: Weights) -> None:
        super().add(tensors, batch, means, weights)
        meter = self.meters[self._index]
        pair: Any = self._objective.operands(self._index, tensors, batch)
        predicted, actual, count = meter.classes(*pair)
        cells, sizes = (actual * count + predicted)[actual != NOTHING].unique(return_counts=True)
        self.pairs.update(
            {divmod(cell, count): size for cell, size in zip(cells.tolist(), sizes.tolist(), strict=True)}
        )
        if actual.numel() != len(self._positions):
            return
        chances = meter.predictions(pair[0])
        sure = torch.maximum(chances, 1 - chances) if meter.is_binary else chances.amax(-1)
        floor = self.worst[-1].probability if len(self.worst) == _MOST_MISTAKES else 0
        wanted = (predicted != actual) & (actual != NOTHING) & (sure >= floor)
        if len(found := wanted.flatten().nonzero()[:, 0].cpu()):
            columns = (
                column.flatten()[found].tolist() for column in (sure, self._positions, actual, predicted)
            )
            self.worst = _worst([*self.worst, *map(Mistake, *columns)])


def _worst(mistakes: list[Mistake]) -> list[Mistake]:
    return sorted(mistakes, key=lambda mistake: (-mistake.probability, mistake.position))[:_MOST_MISTAKES]


def _class_count(term: LossTerm, codec: Codec) -> int:
    """0 where the loss does not sort each sample or pixel into one of the data's classes."""
    if not isinstance(term.target, Target) or predicts_text(term):
        return 0
    if is_binary(term, codec.is_exclusive(term.target.field)):
        return 2 if columns_of(term) == 1 else 0
    return (
        (term.target.classes or columns_of(term)) if term.kind in ("class", "binary", "distribution") else 0
    )


def _by_class(sums: Tensor, names: Sequence[str]) -> list[dict[str, Any]]:
    return [
        {
            "class": name,
            "samples": present,
            "accuracy": right / present if present else None,
            "precision": right / predicted if predicted else None,
            "iou": right / (present + predicted - right) if present or predicted else None,
        }
        for name, right, present, predicted in zip(names, *sums.long().tolist(), strict=False)
    ]


def _matrix(of_processes: list[list[tuple[tuple[int, int], int]]], classes: int) -> list[list[int]]:
    matrix = [[0] * classes for _ in range(classes)]
    for (actual, predicted), count in chain(*of_processes):
        matrix[actual][predicted] += count
    return matrix
