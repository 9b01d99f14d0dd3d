"""Optuna's study: which values come next, which trials stop early, and the record of them all."""

from __future__ import annotations

import itertools
import json
import math
import random
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState
from sqlalchemy.exc import SQLAlchemyError

from nnspec.catalog.sweep import Range, SweepSettings
from nnspec.diagnostics import RunError
from nnspec.search.folder import STUDY, SweepFolder, Trial

_RECORD = "nnspec"
_COMPLETE_BEFORE_PRUNING = 3
_EPOCHS_BEFORE_PRUNING = 2
_DROPS_BEFORE_GUESSING = 3
_LARGEST_GRID = 100_000


@contextmanager
def open_study(folder: SweepFolder, settings: SweepSettings, higher_is_better: bool) -> Iterator[Study]:
    """For the one process that holds the folder's lock."""
    path = folder.own(STUDY)
    with ExitStack() as stack:
        stack.callback(optuna.logging.set_verbosity, optuna.logging.get_verbosity())
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        try:
            # A connection of our own spares the path from being read as a URL.
            connection = stack.enter_context(closing(sqlite3.connect(path)))
            storage = optuna.storages.RDBStorage("sqlite://", {"creator": lambda: connection})
            stack.callback(storage.engine.dispose)
            stack.callback(storage.remove_session)
            study = Study(storage, settings, higher_is_better)
            if study.is_new and folder.run_of(0).parent.exists():
                raise RunError(f"{path} has lost the record of the trials: start a new sweep")
            yield study
        except (sqlite3.Error, SQLAlchemyError, optuna.exceptions.StorageInternalError) as error:
            raise RunError(f"cannot use {path}: {str(error).splitlines()[0]}") from error


class Study:
    def __init__(self, storage: optuna.storages.BaseStorage, settings: SweepSettings, higher: bool) -> None:
        self._settings, self._sign = settings, -1 if higher else 1
        self._study = optuna.create_study(
            storage=storage,
            study_name="sweep",
            direction="maximize" if higher else "minimize",
            pruner=optuna.pruners.MedianPruner(_COMPLETE_BEFORE_PRUNING, _EPOCHS_BEFORE_PRUNING),
            load_if_exists=True,
        )
        self._distributions = {key: _distribution(values) for key, values in settings.set.items()}
        stored, identity = self._study.get_trials(), storage.get_study_id_from_name("sweep")
        self.is_new = not stored
        self.finished = [Trial(*each.user_attrs[_RECORD]) for each in stored if _is_recorded(each)]
        self._open: dict[int, optuna.Trial] = {}
        for each in stored:
            if each.state == TrialState.RUNNING and each.params.keys() == self._distributions.keys():
                row = storage.get_trial_id_from_study_id_trial_number(identity, each.number)
                self._open[each.number] = optuna.Trial(self._study, row)
            elif each.state == TrialState.RUNNING:
                self._study.tell(each.number, state=TrialState.FAIL)
        self._interrupted = list(self._open)
        self._tried = {self._point(s.params) for s in stored if _is_recorded(s) or s.number in self._open}
        self._grid = self._shuffled_grid()

    @property
    def spent(self) -> int:
        """The trials that count towards `trials`, those under way too."""
        trained = sum(trial.state != "dropped" for trial in self.finished)
        return trained + len(self._open) - len(self._interrupted)

    @property
    def drops_in_a_row(self) -> int:
        return len(list(itertools.takewhile(lambda t: t.state == "dropped", reversed(self.finished))))

    def ranked(self) -> list[Trial]:
        order = ["complete", "pruned", "failed", "dropped"]
        return sorted(
            self.finished, key=lambda t: (order.index(t.state), self._sign * (t.score or 0), t.number)
        )

    def propose(self) -> int | None:
        """The number of a trial that was interrupted, or else of a new one. None once all have been tried."""
        if self._interrupted:
            return self._interrupted.pop(0)
        guesses = self.drops_in_a_row >= _DROPS_BEFORE_GUESSING
        for _ in range(_DROPS_BEFORE_GUESSING * 10):
            if self._grid is not None:
                untried = next((point for point in self._grid if point not in self._tried), None)
                if untried is None:
                    return None
                if guesses:
                    self._study.enqueue_trial(dict(zip(self._distributions, untried, strict=True)))
            # Seeded for each trial, a resumed sweep proposes what an unbroken one would.
            seed = random.Random(f"{self._settings.seed} {len(self._tried)} {guesses}").getrandbits(32)
            sampler = optuna.samplers.RandomSampler if guesses else optuna.samplers.TPESampler
            self._study.sampler = sampler(seed=seed)
            trial = self._study.ask(self._distributions)
            if (point := self._point(trial.params)) not in self._tried:
                self._tried.add(point)
                self._open[trial.number] = trial
                return trial.number
            self._study.tell(trial, state=TrialState.FAIL)
            guesses = True
        return None

    def values(self, number: int) -> dict[str, Any]:
        params = self._open[number].params
        return {key: _decoded(params[key], values) for key, values in self._settings.set.items()}

    def should_stop(self, number: int, epoch: int, score: float) -> bool:
        self._open[number].report(score, epoch)
        # Optuna may answer with NumPy's bool, which cannot be sent to a worker as JSON.
        return bool(self._settings.prune and self._open[number].should_prune())

    def finish(self, trial: Trial) -> None:
        opened = self._open.pop(trial.number)
        opened.set_user_attr(_RECORD, trial)
        # The sampler learns to avoid what was pruned, and learns nothing from what has failed.
        if trial.state == "complete":
            self._study.tell(opened, trial.score)
        else:
            self._study.tell(opened, state=TrialState.PRUNED)
        self.finished.append(trial)

    def _point(self, params: dict[str, Any]) -> tuple[Any, ...]:
        return tuple(_tidy(params[key]) for key in self._distributions)

    def _shuffled_grid(self) -> list[tuple[Any, ...]] | None:
        """Every candidate, where there are few enough to list."""
        axes = list(map(_all_values, self._distributions.values()))
        if not 0 < math.prod(map(len, axes)) <= _LARGEST_GRID:
            return None
        points = list(itertools.product(*axes))
        random.Random(self._settings.seed).shuffle(points)
        return points


def _is_recorded(trial: optuna.trial.FrozenTrial) -> bool:
    return trial.state.is_finished() and _RECORD in trial.user_attrs


def _distribution(values: Range | list[Any]) -> BaseDistribution:
    if isinstance(values, list):
        # As text a choice may be a list or a table, and 1, 1.0 and true stay apart.
        return CategoricalDistribution(list(dict.fromkeys(map(json.dumps, values))))
    low, high, step = values.low, values.high, values.step
    if step:
        high = _tidy(low + math.floor(_tidy((high - low) / step)) * step)
    if values.is_whole:
        return IntDistribution(int(low), int(high), values.log, int(step or 1))
    return FloatDistribution(low, high, values.log, step)


def _all_values(distribution: Any) -> list[Any]:
    """Empty where there are too many."""
    if isinstance(distribution, CategoricalDistribution):
        return list(distribution.choices)
    low, high, step = distribution.low, distribution.high, distribution.step
    if low == high:
        return [_tidy(low)]
    count = round((high - low) / step) + 1 if step else 0
    return [_tidy(low + index * step) for index in range(count if count <= _LARGEST_GRID else 0)]


def _decoded(param: Any, values: Range | list[Any]) -> Any:
    return json.loads(param) if isinstance(values, list) else _tidy(param)


def _tidy(value: Any) -> Any:
    """Three steps of 0.1 make 0.3."""
    return float(f"{value:.12g}") if isinstance(value, float) else value
