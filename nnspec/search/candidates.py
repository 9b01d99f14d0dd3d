"""From proposed values to a spec that may be trained, and compared with the others. No torch."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from nnspec.catalog.data import DataSettings
from nnspec.catalog.metrics import Monitor, choose_metrics, choose_monitor
from nnspec.catalog.sweep import SweepSettings, samples_of
from nnspec.diagnostics import NnspecError, RunError, SpecError
from nnspec.graph import Graph
from nnspec.graph.recipe import HUB
from nnspec.runfolder.pretrained import inherited_split_seed
from nnspec.spec import Spec, load
from nnspec.validator import resolve
from nnspec.validator.sweep import SPLITTING_KEYS, candidate_spec, sweep_settings

Budget = tuple[float | None, float | None]
"""The most parameters, and the most MACs."""


class Dropped(NnspecError):
    """A candidate that is not to be built."""


class Candidates:
    def __init__(self, spec: Spec, weights_folder: str) -> None:
        self._spec, self._weights_folder = spec, weights_folder
        self._graph = resolve(spec)
        self.settings = sweep_settings(spec)
        if self.settings.given.get("prune") is None:
            # A long or slow schedule lags in the first epochs, however well it ends.
            varied = _key_that_varies(_pace, "scheduler", spec, self.settings)
            self.settings = self.settings.replace(prune=not varied)
        self.base = with_weights_in(weights_folder, spec).to_toml()
        self.budget: Budget = self.settings.max_parameters, self.settings.max_macs

    def spec(self, values: Mapping[str, Any]) -> Spec:
        """It works from any folder. Raises Dropped."""
        try:
            spec = candidate_spec(self._spec, values)
            graph = resolve(spec)
        except SpecError as error:
            raise Dropped(next(d.message for d in error.diagnostics if d.severity == "error")) from None
        data, train = _data(graph), graph.recipe.train
        if any(getattr(data, key) != getattr(_data(self._graph), key) for key in SPLITTING_KEYS):
            raise Dropped("it would be validated on other samples than the rest")
        # Where the data decides a size, the trial holds the model to the budget once it has read that.
        if not any(field.sets for field in data.fields.values()):
            require_within(self.budget, graph)
        spec = with_weights_in(self._weights_folder, spec) if train.weights else spec
        if data.split_seed is None and train.seed != (seed := self._graph.recipe.train.seed):
            seed = inherited_split_seed(resolve(spec).recipe.train.weights_path, seed)
            spec = spec.with_values({"data.split_seed": seed})
        return spec


def with_weights_in(folder: str, spec: Spec) -> Spec:
    """Read anew from a dict, a spec's paths stay as they were written."""
    train = resolve(load(spec.to_dict())).recipe.train
    if not train.weights_path or train.weights_path.startswith(HUB):
        return spec
    weights = {"path": Path(folder, train.weights_path), "skip": train.weights_skip}
    return spec.with_values({"train.weights": weights})


def require_within(budget: Budget, graph: Graph) -> None:
    costs = {"parameters": graph.parameter_count, "MACs": graph.macs}
    for (unit, cost), most in zip(costs.items(), budget, strict=True):
        if most is not None and cost > most:
            raise Dropped(f"{cost:,} {unit} are over the budget of {most:,.0f}")


def choose_ranking(spec: Spec, graph: Graph, settings: SweepSettings) -> Monitor:
    """By default what the runs monitor, unless that is a loss whose meaning differs between trials."""
    recipe = graph.recipe
    graph.require_loss()
    metrics = choose_metrics(recipe.losses, recipe.train.metrics)
    chosen = choose_monitor(recipe.losses, metrics, settings.metric or recipe.train.monitor)
    if settings.metric or not chosen.name.startswith("loss"):
        return chosen
    if key := _key_that_varies(_loss_meaning, "loss", spec, settings):
        if not metrics:
            raise RunError(
                f"{key} changes what the loss measures, so the loss cannot rank the trials\n"
                "help: set sweep.metric to a value that means the same in all of them"
            )
        return choose_monitor(recipe.losses, metrics, metrics[0].name)
    return chosen


def _key_that_varies(
    aspect: Callable[[Graph], object], section: str, spec: Spec, settings: SweepSettings
) -> str | None:
    """A key whose value is faulty by itself is taken to vary the aspect if it lies in that `section`."""
    usual = aspect(resolve(spec))

    def varies(key: str, value: Any) -> bool:
        try:
            return aspect(resolve(candidate_spec(spec, {key: value}))) != usual
        except SpecError:
            return key.partition(".")[0] == section

    return next(
        (key for key, space in settings.set.items() for v in samples_of(space) if varies(key, v)), None
    )


def _loss_meaning(graph: Graph) -> object:
    terms = graph.recipe.losses
    # Numbers to predict are standardized, and their loss with them.
    scaling = _data(graph).normalize if any(term.kind == "number" for term in terms) else None
    return [(repr(term.loss), term.scale) for term in terms], scaling


def _pace(graph: Graph) -> object:
    """What decides how far through its training a trial is at a given epoch."""
    train = graph.recipe.train
    length = (train.steps, train.batch_size, train.accumulate) if train.steps else train.epochs
    return length, repr(graph.recipe.scheduling)


def _data(graph: Graph) -> DataSettings:
    return graph.recipe.data or DataSettings()
