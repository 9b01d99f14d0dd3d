"""A model with its losses, lowered and on its device."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from nnspec.builder import build
from nnspec.builder.objective import Losses, Objective
from nnspec.graph import Family, Graph
from nnspec.lowering import Plan, lower
from nnspec.runner.tally import Tally
from nnspec.runner.weights import Weights
from nnspec.runner.world import World


class Network:
    def __init__(
        self, graph: Graph, model: nn.Module, plan: Plan, device: torch.device, world: World, trains: bool
    ) -> None:
        self.graph, self.plan, self.device, self.world = graph, plan, device, world
        self.model = model.to(device)
        self.objective = Objective(graph, seed=graph.recipe.train.seed).to(device)
        self._lowered = {
            training: lower(graph, self.model, plan, self.objective.values, training)
            for training in ((True, False) if trains else (False,))
        }
        self.parts = nn.ModuleList([self.model, self.objective, *self._lowered.values()])
        self.set_training(trains)
        world.use(device)
        self.replica = world.replicate(
            self._forward, self.parts, self._layers() if graph.recipe.train.fsdp else None
        )
        self.weights = Weights(self.model, self.objective, world)

    def set_training(self, training: bool) -> None:
        self.parts.train(training)
        self._active = self._lowered[training]
        self._input_names: Sequence[str] = self._active.input_names

    def _layers(self) -> list[nn.Module]:
        """Those whose weights are read only while they are called. A padded recurrent layer is not called."""
        layers = {call.owner for call in self.graph.calls if call.layer.family is not Family.RECURRENT}
        return [module for path, module in self.model.named_modules() if path in layers]

    def run(self, batch: Mapping[str, Tensor], whole: Any = None) -> tuple[Sequence[Tensor], Losses]:
        """The objective's values and losses, in this process alone."""
        tensors = self._active(*[batch[name] for name in self._input_names])
        return tensors, self.objective.forward(tensors, batch, whole)

    def _forward(self, batch: Mapping[str, Tensor], tally: Tally | None, whole: Any = None) -> Tensor:
        tensors, losses = self.run(batch, whole)
        if tally:
            tally.add(tensors, batch, losses.means, losses.weights)
        return losses.total


def build_empty(graph: Graph) -> nn.Module:
    """The model for stored weights to fill. The file that its run started from may be long gone."""
    recipe = graph.recipe._replace(train=graph.recipe.train.replace(weights=None))
    return build(dataclasses.replace(graph, recipe=recipe, inits=()), seed=recipe.train.seed)
