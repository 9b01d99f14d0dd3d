"""Applies a stored run's weights to data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from nnspec.catalog.metrics import choose_metrics
from nnspec.data import Codec, Split, Writing, open_scored
from nnspec.diagnostics import RunError
from nnspec.graph import Graph
from nnspec.lowering import Lowered, Plan, lower, plan
from nnspec.runfolder.folder import BEST, LAST, LEARNED, RunFolder
from nnspec.runner.console import Console
from nnspec.runner.devices import choose_device, explaining_memory
from nnspec.runner.job import open_stored_data
from nnspec.runner.network import Network, build_empty
from nnspec.runner.randomness import derive, isolated_in_turn
from nnspec.runner.scoring import Scorer, defined, in_order
from nnspec.runner.weights import Weights, read_weights
from nnspec.runner.world import World
from nnspec.spec import Spec


class Trained:
    def __init__(
        self, folder: RunFolder, spec: Spec, graph: Graph, last: bool, device: str, is_fresh: bool
    ) -> None:
        """`is_fresh` weights were written by this process, and are not read through to verify them."""
        self._folder, self._spec, self._graph = folder, spec, graph
        self._device = choose_device(device)
        self._learned = folder.learned()
        has_epochs = (folder.path / BEST).exists() or bool(folder.history())
        if not has_epochs and not (folder.path / LAST).exists():
            raise RunError(f"{folder.path} has no weights yet; go on with: {folder.resume_command}")
        self._file = BEST if has_epochs and not last else LAST
        self._saved = read_weights(folder, self._file, verify=not is_fresh)

    def plain_model(self) -> nn.Module:
        """A module of its own, which nothing else here lowers or moves."""
        with isolated_in_turn(torch.device("cpu")):
            model = build_empty(self._graph)
        Weights(model).fill(self._folder, self._file, self._saved)
        return model.eval()

    def evaluate(
        self, source: Any, data_dir: str | None, all_samples: bool, console: Console
    ) -> dict[str, Any]:
        with explaining_memory(), isolated_in_turn(self._device) as randomness:
            split = self._scored_split(source, data_dir, all_samples, console)
            metrics = choose_metrics(self._graph.recipe.losses, self._graph.recipe.train.metrics)
            results, details = Scorer(self._network, split, metrics, self._codec, randomness).review(
                lambda: None
            )
        for mistake in details.get("mistakes", ()):
            del mistake["picture"]
        return defined(results) | details

    def predict(
        self, inputs: Any, console: Console, writing: Writing, seed: int | None
    ) -> list[dict[str, Any]]:
        rows: list[dict[str, Any]] = []
        with explaining_memory(), isolated_in_turn(self._device) as randomness, torch.no_grad():
            randomness.seed(derive(self._graph.recipe.train.seed if seed is None else seed, "predict"))
            for split in self._codec.encode(inputs):
                console.notes(split.notes)
                placed = split.to(self._device)
                for indices in in_order(self._graph, len(split)):
                    answers = self._codec.predict(self._forward, placed.batch(indices), writing)
                    names = map(split.name, indices.tolist())
                    rows += ({"input": name} | row for name, row in zip(names, answers, strict=True))
        return rows

    def _forward(self, batch: Mapping[str, Tensor]) -> Sequence[Tensor]:
        outputs = list(self._predictor(*(batch[name] for name in self._predictor.input_names)))
        objective = self._network.objective
        for position, term in enumerate(self._codec.terms):
            if term.weights:
                scores = objective.scores(objective.terms.index(term), outputs[position])
                outputs[position] = scores.movedim(-1, term.dim or -1)
        return outputs

    def _scored_split(self, source: Any, data_dir: str | None, all_samples: bool, console: Console) -> Split:
        manifest = self._folder.manifest()
        if source is None and manifest.source is None:
            raise RunError(f"{self._folder.path} was trained on data from Python: pass the samples to score")
        if source is None and all_samples:
            raise RunError("--all scores all of the source that --data names, so it needs that too")
        if source is not None:
            split = open_scored(
                self._graph,
                self._learned,
                source,
                data_dir=data_dir,
                progress=console.shown,
                trained_on=None if all_samples else manifest,
            )
            console.notes(split.notes)
            return split
        data = open_stored_data(self._folder, self._spec, None, data_dir, console.shown)
        # Split anew, changed data would put samples that were trained on among the scored ones.
        if data.fingerprint != manifest.fingerprint:
            raise RunError(f"{data.source} has changed since the run began: name what to score with --data")
        held_out = data.test or data.val
        if not held_out:
            raise RunError("the run's data has no test or validation part: name what to score with --data")
        if not data.test:
            console.notes(["the data has no test part, so this scores the validation part"])
        return held_out

    @cached_property
    def _codec(self) -> Codec:
        with self._folder.reading(LEARNED):
            return Codec(self._graph, self._learned)

    @cached_property
    def _plan(self) -> Plan:
        return plan(self._graph, self._device, "fp32", self._graph.recipe.train.fast)

    @cached_property
    def _network(self) -> Network:
        network = Network(self._graph, self.plain_model(), self._plan, self._device, World(), trains=False)
        network.weights.fill(self._folder, self._file, self._saved)
        return network

    @cached_property
    def _predictor(self) -> Lowered:
        return lower(self._graph, self._network.model, self._plan, self._codec.values, training=False).eval()
