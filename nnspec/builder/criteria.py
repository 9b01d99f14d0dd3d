"""Adapts each kind of loss to nnspec's conventions: any class axis, no broadcasting, padding left out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nnspec.builder import bind, instantiate
from nnspec.builder.plugin_loss import PluginLoss
from nnspec.catalog.losses import Loss
from nnspec.catalog.losses.base import Needs
from nnspec.catalog.losses.classification import USUAL_IGNORE_INDEX, ClusteredLoss, IdLoss
from nnspec.catalog.losses.elementwise import BinaryLoss
from nnspec.catalog.losses.formula import Expr
from nnspec.graph import Construct, Graph
from nnspec.graph.recipe import LossTerm

_CLASS_WEIGHTS = ("weight", "pos_weight")
_DISTANCES: dict[str | None, Callable[[Tensor, Tensor], Tensor]] = {
    None: F.pairwise_distance,
    "euclidean": F.pairwise_distance,
    "manhattan": partial(F.pairwise_distance, p=1),
    "cosine": lambda first, second: 1 - F.cosine_similarity(first, second, dim=-1),
}


class Criterion(nn.Module):
    """One term's loss. This base calls the loss's own module, and so serves users' losses too."""

    is_uneven = False
    """Whether samples count unequally in its mean, so that `count` has to weigh them."""

    def __init__(self, term: LossTerm) -> None:
        super().__init__()
        self.term = term
        self.loss = cast(Loss, term.loss)
        self._is_plugin = isinstance(self.loss, PluginLoss)
        self.is_sum = getattr(self.loss, "reduction", None) == "sum"
        self.ignored = USUAL_IGNORE_INDEX if term.ignored is None else term.ignored
        self.needs = self.loss.needs().get(self.loss.ports[0])
        self.module = self.make_module()
        shape = term.inputs[0].shape
        self._target_sizes = [
            (None, size) if isinstance(size, int) else (shape.index(size) if size in shape else None, -1)
            for size in term.target_shape
        ]
        """For each size of the target, the prediction's axis that tells it, or else the number."""

    def make_module(self) -> nn.Module:
        callee, arguments = self.loss.constructor()
        if not callee.startswith("nn."):
            return cast(nn.Module, instantiate(Construct(callee, arguments)))
        plain = {key: value for key, value in arguments.items() if key not in _CLASS_WEIGHTS}
        if "distance_function" in plain:
            plain["distance_function"] = _DISTANCES[plain["distance_function"]]
        if self.term.kind == "distribution" and plain.get("reduction", "mean") == "mean":
            plain["reduction"] = "none"  # The same mean, without PyTorch's warning at each step.
        module: nn.Module = getattr(nn, callee.removeprefix("nn."))(**plain)
        for key in _CLASS_WEIGHTS:
            if arguments.get(key) is not None:
                _hold_numbers(module, key, arguments[key])
        return module

    def forward(self, inputs: Sequence[Tensor], target: Any) -> Tensor:
        operands = list(inputs)
        if target is not None:
            operands.insert(self.loss.target_position or len(operands), self.fit(target, inputs[0]))
        if self.term.kind == "class" and self.term.dim:
            operands[0] = operands[0].movedim(self.term.dim, 1)
        if self._is_plugin:
            # It may call .view, which fails on channels-last pictures.
            operands = [operand.contiguous() for operand in operands]
        loss: Tensor = self.module(*operands)
        return loss.mean() if loss.ndim else loss

    def target_shape(self, prediction: Tensor) -> list[int]:
        return [size if axis is None else prediction.shape[axis] for axis, size in self._target_sizes]

    def fit(self, target: Tensor, prediction: Tensor) -> Tensor:
        """The target in exactly the shape and type that the loss takes, so that nothing broadcasts."""
        target = target.reshape(self.target_shape(prediction))
        return target.long() if self.term.kind in ("class", "class_list") else target.to(prediction.dtype)

    def count(self, target: Tensor) -> Tensor:
        raise NotImplementedError

    def unpadded(self, inputs: Sequence[Tensor]) -> Tensor:
        """The prediction, with nothing at padded positions that a metric could take for an answer."""
        return inputs[0]

    def scores(self, prediction: Tensor) -> Tensor:
        return self.classes_last(prediction)

    def beside_scores(self, target: Tensor, prediction: Tensor) -> Tensor:
        """The target with its axes in the order of `scores`."""
        target = self.fit(target, prediction)
        return target if self.term.kind == "class" else self.classes_last(target)

    def classes_last(self, tensor: Tensor) -> Tensor:
        return tensor if self.term.dim in (None, tensor.ndim - 1) else tensor.movedim(self.term.dim or 0, -1)

    def predictions(self, scores: Tensor) -> Tensor:
        if self.needs is Needs.LOGITS:
            return scores.sigmoid()
        if self.needs in (Needs.LOG_PROBABILITIES, Needs.LOG_RATES):
            return scores.exp()
        return scores.softmax(-1) if self.term.kind == "class" else scores


class _Binary(Criterion):
    """PyTorch lays weights along the last axis, so the classes go there."""

    def forward(self, inputs: Sequence[Tensor], target: Any) -> Tensor:
        return cast(Tensor, self.module(self.scores(inputs[0]), self.beside_scores(target, inputs[0])))


class _Ids(Criterion):
    """The cross-entropies. Where every position is left out they are 0, and not PyTorch's NaN."""

    class_weights: Tensor | None

    def __init__(self, term: LossTerm) -> None:
        super().__init__(term)
        _hold_numbers(self, "class_weights", self.loss.given.get("weight"))
        self.is_uneven = not self.is_sum and (term.ignored is not None or self.class_weights is not None)
        self._smoothing = self.loss.given.get("label_smoothing", 0.0)
        self._reduction = "sum" if self.is_sum or self.is_uneven else "mean"

    def make_module(self) -> nn.Module:
        """LinearCrossEntropyLoss's weights, under its names. Older versions of torch lack the class."""
        if not self.term.weights:
            return nn.Module()
        scores, width = cast(tuple[int, int], self.term.weights["linear.weight"].shape)
        return nn.ModuleDict({"linear": nn.Linear(width, scores, bias="linear.bias" in self.term.weights)})

    def scores(self, prediction: Tensor) -> Tensor:
        scores = self.classes_last(prediction)
        if not self.term.weights:
            return scores
        grid = self.loss.given.get("out_features", ())
        flat: Tensor = self.module.get_submodule("linear")(scores)
        return torch.unflatten(flat, -1, (-1, *grid)).movedim(prediction.ndim - 1, -1)

    def _is_soft(self, target: Tensor) -> bool:
        """Whether the target holds a distribution in place of each id."""
        has_axis = target.is_floating_point() and target.ndim > len(self.term.target_shape)
        return has_axis and target.shape[self.term.dim or 0] > 1

    def beside_scores(self, target: Tensor, prediction: Tensor) -> Tensor:
        return self.classes_last(target) if self._is_soft(target) else self.fit(target, prediction)

    def count(self, target: Tensor) -> Tensor:
        if self._is_soft(target):
            return target.new_full((), target.numel() // target.shape[self.term.dim or 0])
        counted = target != self.ignored
        if self.class_weights is None:
            return counted.sum(dtype=torch.float32)
        return (self.class_weights[target.long() * counted] * counted).sum()

    def forward(self, inputs: Sequence[Tensor], target: Any) -> Tensor:
        scores, is_soft = inputs[0], self._is_soft(target)
        # PyTorch's nll_loss cannot go backward through a channels-last picture.
        if self.term.dim == 1 and not self.term.weights and scores.is_contiguous():
            wanted = target if is_soft else self.fit(target, scores)
        else:
            wanted = self.beside_scores(target, scores).flatten(0, -2 if is_soft else -1)
            scores = self.scores(scores).flatten(0, -2)
        options: dict[str, Any] = {"weight": self.class_weights, "reduction": self._reduction}
        if not is_soft:
            options["ignore_index"] = self.ignored
        if self.needs is Needs.LOG_PROBABILITIES and not is_soft:
            loss = F.nll_loss(scores, wanted, **options)
        else:
            # Its log-softmax leaves log-probabilities as they are.
            loss = F.cross_entropy(scores, wanted, label_smoothing=self._smoothing, **options)
        return loss / nonzero(self.count(target)) if self.is_uneven else loss


class _Clustered(Criterion):
    def __init__(self, term: LossTerm) -> None:
        super().__init__(term)
        self.is_uneven = term.ignored is not None

    def scores(self, prediction: Tensor) -> Tensor:
        features = self.classes_last(prediction)
        module = cast(nn.AdaptiveLogSoftmaxWithLoss, self.module)
        return torch.unflatten(module.log_prob(features.flatten(0, -2)), 0, features.shape[:-1])

    def count(self, target: Tensor) -> Tensor:
        return (target != self.ignored).sum(dtype=torch.float32)

    def forward(self, inputs: Sequence[Tensor], target: Any) -> Tensor:
        features, ids = self.classes_last(inputs[0]).flatten(0, -2), self.fit(target, inputs[0]).flatten()
        if not self.is_uneven:
            return cast(Tensor, self.module(features, ids).loss)
        counted = ids != self.ignored
        log_probabilities: Tensor = self.module(features, ids * counted).output
        return -(log_probabilities * counted).sum() / nonzero(self.count(ids))


class _Aligned(Criterion):
    """CTC, batch-first, with its lengths read from the padding."""

    def unpadded(self, inputs: Sequence[Tensor]) -> Tensor:
        if not inputs[1:]:
            return inputs[0]
        scores = self.scores(inputs[0].detach())
        blank = scores.new_full(scores.shape[-1:], -torch.inf)
        blank[self.ignored] = 0
        return torch.where(inputs[1].unsqueeze(2), blank, scores).movedim(-1, self.term.dim or 0)

    def beside_scores(self, target: Tensor, prediction: Tensor) -> Tensor:
        ids = target.long().reshape(target.shape[0], prod(target.shape[1:]))
        return ids.masked_fill(ids < 0, self.ignored)

    def forward(self, inputs: Sequence[Tensor], target: Any) -> Tensor:
        scores, ids = self.scores(inputs[0]), self.beside_scores(target, inputs[0])
        samples, length, _ = scores.shape
        steps = ids.new_full((samples,), length)
        if inputs[1:]:
            scores, steps = _padding_last(scores, inputs[1]), length - inputs[1].sum(1)
        blanks = ids == self.ignored
        labels = ids.shape[1] - blanks.sum(1)
        return cast(Tensor, self.module(scores.transpose(0, 1), _padding_last(ids, blanks), steps, labels))


class _Formula(Criterion):
    def __init__(self, graph: Graph, term: LossTerm) -> None:
        super().__init__(term)
        call = cast(Expr, term.loss).call
        self._evaluate = bind(graph, self.module, [call], term.inputs, [call.output])

    def make_module(self) -> nn.Module:
        return nn.Module()

    def forward(self, inputs: Sequence[Tensor], target: Any) -> Tensor:
        return self._evaluate(*inputs)[0].mean()


def make_criterion(graph: Graph, term: LossTerm) -> Criterion:
    if isinstance(term.loss, Expr):
        return _Formula(graph, term)
    if term.kind == "sequence" and term.ignored is not None:
        return _Aligned(term)
    kinds = ((IdLoss, _Ids), (ClusteredLoss, _Clustered), (BinaryLoss, _Binary))
    return next((adapter for kind, adapter in kinds if isinstance(term.loss, kind)), Criterion)(term)


def nonzero(weight: float | Tensor) -> float | Tensor:
    """A divisor for a sum that is 0 where its weight is."""
    return weight + (weight == 0)


def _hold_numbers(module: nn.Module, name: str, numbers: float | list[float] | None) -> None:
    """The spec has these numbers, so no checkpoint needs them."""
    tensor = None if numbers is None else torch.tensor(numbers, dtype=torch.float32)
    module.register_buffer(name, tensor, persistent=False)


def _padding_last(sequences: Tensor, is_padding: Tensor) -> Tensor:
    order = is_padding.argsort(dim=1, stable=True)
    return sequences.take_along_dim(order if sequences.ndim == 2 else order.unsqueeze(2), dim=1)
