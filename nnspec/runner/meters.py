"""Turns one loss's predictions and targets into the sums that its metrics need."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from nnspec.graph.dims import usual
from nnspec.graph.recipe import LossTerm
from nnspec.runner import statistics
from nnspec.runner.statistics import NOTHING

_SUMS_FOR = {
    **dict.fromkeys(("accuracy", "precision", "recall", "f1", "iou"), "classes"),
    **dict.fromkeys(("mae", "mse", "rmse", "r2"), "errors"),
    "top5": "top5",
    "perplexity": "surprises",
}


class Meter:
    """Scores have their class axis last."""

    def __init__(
        self,
        term: LossTerm,
        measures: list[str],
        predictions: Callable[[Tensor], Tensor],
        to_units: Callable[[Tensor], Tensor],
        is_exclusive: bool = False,
    ) -> None:
        self.term = term
        self.predictions = predictions
        self._to_units = to_units
        self.is_binary = is_binary(term, is_exclusive)
        self._sums = {"edits"} if term.kind == "sequence" else {_SUMS_FOR[measure] for measure in measures}
        self.waits_up_to = 2**14 if self._sums <= {"classes", "top5"} else 2**10
        """Scores with no more elements than this cost less when many batches are measured at once."""
        if "surprises" in self._sums:
            # The last bit of a logarithm may depend on its place in the tensor.
            self.waits_up_to = 0

    def classes(self, scores: Tensor, target: Tensor) -> tuple[Tensor, Tensor, int]:
        """The predicted and the actual ids, and how many there can be."""
        if self.is_binary:
            return (self.predictions(scores) > 0.5).long(), (target > 0.5).long(), 2
        if target.dim() == scores.dim():
            target = target.argmax(-1)
        elif self.term.ignored is not None:
            target = target.masked_fill(target == self.term.ignored, NOTHING)
        return scores.argmax(-1), target, scores.shape[-1]

    def measure(self, scores: Tensor, target: Tensor) -> dict[str, Tensor]:
        """Rows to add up, for each kind of sum."""
        if "edits" in self._sums:
            return {"edits": self._edits(scores, target)}
        rows = {}
        if "errors" in self._sums:
            pair = (self.predictions(scores), target)
            rows["errors"] = statistics.errors(*(self._to_units(_widened(tensor)) for tensor in pair))
        if self._sums - {"errors"}:
            predicted, actual, count = self.classes(scores, target)
            rows["classes"] = statistics.class_counts(predicted, actual, count)
            if "top5" in self._sums:
                rows["top5"] = statistics.top5_hits(scores, actual)
            if "surprises" in self._sums:
                rows["surprises"] = statistics.surprises(self.predictions(scores), actual)
        return rows

    def results(self, sums: Mapping[str, Tensor]) -> dict[str, float]:
        """Every measure that follows from these sums; NaN for one that nothing counted towards."""
        results: dict[str, float] = {}
        if "classes" in sums:
            results |= statistics.class_metrics(sums["classes"], self.is_binary)
        if "errors" in sums:
            results |= statistics.error_metrics(sums["errors"])
        if "top5" in sums:
            results["top5"] = (sums["top5"][0] / sums["top5"][1]).item()
        if "surprises" in sums:
            results["perplexity"] = math.exp((sums["surprises"][0] / sums["surprises"][1]).item())
        if "edits" in sums:
            samples, exact, distance, length = sums["edits"]
            results |= {"accuracy": (exact / samples).item(), "cer": (distance / length).item()}
        return results

    def _edits(self, scores: Tensor, target: Tensor) -> Tensor:
        loss: Any = self.term.loss
        best = scores.argmax(-1)
        silent = best == loss.blank
        silent[:, 1:] |= best[:, 1:] == best[:, :-1]
        padding = (target < 0) | (target == self.term.ignored)
        return statistics.edits(best.masked_fill(silent, NOTHING), target.masked_fill(padding, NOTHING))


def is_binary(term: LossTerm, is_exclusive: bool) -> bool:
    """Whether each score is a yes or no of its own. A binary loss may also get one class as a one-hot row."""
    return term.kind == "binary" and not (is_exclusive and columns_of(term) > 1)


def columns_of(term: LossTerm) -> int:
    """How many numbers a sample's target has, where they form one row; else 1."""
    return usual(term.target_shape[1]) if len(term.target_shape) == 2 else 1


def _widened(tensor: Tensor) -> Tensor:
    # Apple's GPUs have no float64.
    return (tensor.cpu() if tensor.is_mps else tensor).to(torch.float64)
