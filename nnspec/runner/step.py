"""One training step. This is the hot path: whatever it does, it does a thousand times a second."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from nnspec.builder.optimizer import Optimizer
from nnspec.data import Ahead, Split
from nnspec.lowering.capture import Captured
from nnspec.lowering.replay import Groups, gradients_of
from nnspec.lowering.script import Scripted
from nnspec.runner.network import Network
from nnspec.runner.tally import Tally

Piece = tuple[Mapping[str, Tensor], bool, bool]
"""This process's part of a batch, whether it counts, and whether every process has the same."""


class Step:
    def __init__(
        self, network: Network, optimizer: Optimizer, split: Split, tally: Tally, fp16: bool
    ) -> None:
        self._network, self._optimizer, self._split, self._tally = network, optimizer, split, tally
        self._forward = network.replica.forward
        self._world = network.world
        self._clip = network.graph.recipe.train.clip_grad_norm
        # LBFGS compares the losses of one step, so its gradients cannot be scaled or skipped.
        scales = fp16 and not optimizer.needs_closure
        self.scaler = torch.amp.GradScaler(network.device.type) if scales else None
        # As one optimizer, the groups take or skip a step together.
        self._scaled: Any = SimpleNamespace(
            param_groups=[{"params": optimizer.parameters}], step=optimizer.step
        )
        self._is_plain = self._world.size == 1 and not self.scaler and not optimizer.needs_closure
        self._ahead = Ahead(split, network.graph.recipe.train.batch_size)
        kind = Captured if network.device.type == "cuda" else Scripted
        self.replayed = kind(self._passes, network.parts) if network.plan.replayed else None

    def __call__(self, order: Tensor, spans: Sequence[slice], augment_seed: int) -> None:
        """Updates the weights once, from the batches `order[span]`."""
        with self._network.plan.products():
            if not self._is_plain or len(spans) > 1:
                self._in_pieces([self._piece(order[span], augment_seed) for span in spans])
                return
            self._backward(self._ahead.batch(order, spans[0], augment_seed))
            if self._clip:
                self._optimizer.clip(self._clip)
            self._optimizer.step()

    def _backward(self, batch: Mapping[str, Tensor]) -> None:
        self._optimizer.zero_grad()
        if not (self.replayed and self.replayed.is_possible):
            self._forward(batch, self._tally).backward()
            return
        gradients, tensors, means, weights = self.replayed(*[batch[name] for name in self._split.feeds])
        self._tally.add(tensors, batch, means, weights)
        for parameter, gradient in zip(self._optimizer.parameters, gradients, strict=True):
            parameter.grad = gradient

    def _passes(self, *fields: Tensor) -> Groups:
        tensors, losses = self._network.run(dict(zip(self._split.feeds, fields, strict=True)))
        gradients = gradients_of(losses.total, self._optimizer.parameters)
        return gradients, [tensor.detach() for tensor in tensors], losses.means, losses.weights

    def _piece(self, indices: Tensor, augment_seed: int) -> Piece:
        own, counts = self._world.share_of(indices)
        return self._split.batch(own, augment_seed), counts, len(indices) < self._world.size

    def _in_pieces(self, pieces: list[Piece]) -> None:
        """Each piece's loss is weighted so that together they give the gradient of one large batch."""
        weights = [
            [w * counts for w in self._network.objective.weights(batch)] for batch, counts, _ in pieces
        ]
        whole = self._world.add([sum(term) for term in zip(*weights, strict=True)])
        if self._optimizer.needs_closure:
            # Only the first evaluation is of the weights that the step began with.
            tallies = iter([self._tally])
            self._optimizer.step(
                lambda: self._world.add([self._find_gradients(pieces, whole, next(tallies, None))])[0]
            )
            return
        self._find_gradients(pieces, whole, self._tally)
        if self.scaler:
            self.scaler.step(self._scaled)
            self.scaler.update()
        else:
            self._optimizer.step()

    def _find_gradients(self, pieces: list[Piece], whole: list[Any], tally: Tally | None) -> Any:
        """Returns this process's part of the loss."""
        self._optimizer.zero_grad()
        total: Any = 0.0
        for number, (batch, counts, is_repeated) in enumerate(pieces, 1):
            with self._network.replica.piece(number == len(pieces), is_repeated):
                loss = self._forward(batch, tally if counts else None, whole) * counts
                # The processes' gradients are averaged, and their sum is wanted.
                summed = loss * self._world.size
                (self.scaler.scale(summed) if self.scaler else summed).backward()
            total += loss.detach()
        if self.scaler:
            self.scaler.unscale_(self._scaled)
        if self._clip:
            self._optimizer.clip(self._clip)
        return total
