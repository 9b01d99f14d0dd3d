"""A sweep from start to finish: its folder, its trials and its results."""

from __future__ import annotations

import itertools
import tomllib
from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import Any

from nnspec.catalog.sweep import Range
from nnspec.data import Data
from nnspec.diagnostics import RunError
from nnspec.runfolder import claim
from nnspec.runfolder.folder import REPORT, RESULT, SPEC, RunFolder
from nnspec.runner.console import Console
from nnspec.runner.devices import choose_device
from nnspec.runner.job import Job, open_job_data, stored_data_dir
from nnspec.search.attempt import Order, attempt
from nnspec.search.candidates import Candidates, Dropped, choose_ranking, with_weights_in
from nnspec.search.folder import BEST_SPEC, SweepFolder, Terms, Trial
from nnspec.search.report import sweep_page
from nnspec.search.results import Sweep, show_trial
from nnspec.search.study import Study, open_study
from nnspec.search.workers import run_in_workers
from nnspec.spec import Spec, folder_of, load
from nnspec.spec.stored import STORED_BY
from nnspec.spec.tree import origin_within
from nnspec.validator.sweep import sweep_settings

_MOST_DROPS_IN_A_ROW = 200


def run_sweep(job: Job, fixed: Collection[str], workers: int, progress: bool) -> Sweep:
    """`job` is the sweep's, as a run's would be. `fixed` are the keys that the user has set."""
    console = Console(progress)
    stored = SweepFolder(job.out) if job.out and job.resumes else None
    if job.out and not stored:
        claim.require_free(job.out)
    opening = _as_stored(job, stored) if stored else job
    data = open_job_data(opening, progress)
    console.notes(data.notes)
    choose_device(data.graph.recipe.train.device)
    if not data.val:
        raise RunError("trials are ranked on validation data, but there is none: set data.val_split above 0")
    if workers > 1 and data.source is None:
        raise RunError("several workers need data that each process can open: pass a name or a path")
    spec = _settled(job.spec, data, fixed)
    folder = stored or _create(job, data, spec)
    source = data.source or job.source
    with claim.locked(folder):
        if stored:
            _take_up(stored, spec, data, opening.data_dir)
        del data
        terms = folder.terms()
        candidates = Candidates(spec, terms.weights_folder)
        with open_study(folder, candidates.settings, terms.higher_is_better) as study:
            _Search(folder, terms, candidates, study, console).run(source, workers)
            sweep = Sweep(folder.path, f"val_{terms.metric}", terms.higher_is_better, study.ranked())
        _publish(folder, sweep, spec, candidates)
    return sweep


class _Search:
    def __init__(
        self, folder: SweepFolder, terms: Terms, candidates: Candidates, study: Study, console: Console
    ) -> None:
        self._folder, self._terms, self._candidates = folder, terms, candidates
        self._study, self._console = study, console
        self._wanted = candidates.settings.trials
        self._shared = terms.data_dir, terms.metric, candidates.budget, candidates.base, terms.fingerprint
        self.should_stop = study.should_stop

    def run(self, source: Any, workers: int) -> None:
        say, study = self._console.say, self._study
        done = f", of which {study.spent} are done" if study.spent else ""
        say(f"{self._wanted} trial(s){done}, ranked by val_{self._terms.metric}; sweep: {self._folder.path}")
        try:
            if workers > 1:
                run_in_workers(self, source, workers)
            while order := self.next_order():
                self.finish(attempt(order, source, partial(study.should_stop, order.number)))
        except BaseException:
            say(f"the sweep has stopped; go on with: {self._folder.resume_command}")
            raise
        if study.drops_in_a_row >= _MOST_DROPS_IN_A_ROW:
            say(f"gave up after {_MOST_DROPS_IN_A_ROW} dropped candidates in a row")
        elif study.spent < self._wanted:
            say("every candidate has been tried")

    def next_order(self) -> Order | None:
        study = self._study
        while study.spent < self._wanted and study.drops_in_a_row < _MOST_DROPS_IN_A_ROW:
            if (number := study.propose()) is None:
                break
            values, out = study.values(number), str(self._folder.run_of(number))
            try:
                text = self._candidates.spec(values).to_toml()
                return Order(number, values, text, out, *self._shared)
            except Dropped as error:
                self.finish(Trial(number, "dropped", values, reason=str(error)))
        return None

    def finish(self, trial: Trial) -> None:
        self._study.finish(trial)
        self._console.say(show_trial(trial, f"val_{self._terms.metric}"))


def _as_stored(job: Job, folder: SweepFolder) -> Job:
    terms = folder.terms()
    if job.source is None and terms.source is None:
        raise RunError(f"{folder.path} began with data from Python, so that has to be passed again")
    source = terms.source if job.source is None else job.source
    data_dir = job.data_dir or stored_data_dir(source, terms.data_dir)
    return Job(with_weights_in(terms.weights_folder, job.spec), source, data_dir)


def _settled(spec: Spec, data: Data, fixed: Collection[str]) -> Spec:
    """The spec as the folder keeps it: with its data named, and without the ranges that `--set` has fixed."""
    fixed = [key.removeprefix("params.") for key in fixed]
    space = {
        key: values.given if isinstance(values, Range) else values
        for key, values in sweep_settings(spec).set.items()
        if key.removeprefix("params.") not in fixed
    }
    for key, ranged in itertools.product(fixed, space):
        if key.startswith(f"{ranged.removeprefix('params.')}."):
            raise RunError(
                f"setting {key} has no effect, since each choice for {ranged} replaces it\n"
                f'help: add "{key}" to sweep.set, with its value as the only choice'
            )
    if not space:
        raise RunError(f"--set fixes all that {spec.name} would vary, so there is nothing to search")
    source = {"data.source": data.source} if data.source else {}
    return spec.with_values({"sweep.set": space, **data.learned["sets"], **source})


def _create(job: Job, data: Data, spec: Spec) -> SweepFolder:
    ranking = choose_ranking(spec, data.graph, sweep_settings(spec))
    keys = ("train", "weights", "path") if data.graph.recipe.train.weights else ("sweep",)
    beside = str(folder_of(origin_within(job.spec.tree, keys)).absolute())
    terms = Terms(data.source, job.data_dir, data.fingerprint, beside, ranking.name, ranking.higher_is_better)

    def fill(draft: RunFolder) -> None:
        draft.write_text(SPEC, spec.to_toml())
        SweepFolder(draft.path).write_terms(terms)

    return SweepFolder(claim.create(job.out, f"{spec.name}-sweep", fill).path)


def _take_up(folder: SweepFolder, spec: Spec, data: Data, data_dir: str | None) -> None:
    """The number of trials and the device may change, and the data may move."""

    def essence(spec: Spec) -> dict[str, Any]:
        free = dict.fromkeys(("sweep.trials", "train.device", "data.source", STORED_BY), "")
        return tomllib.loads(spec.with_values(free).to_toml())

    new, old, terms = essence(spec), essence(load(folder.spec_path)), folder.terms()
    changed = [key for key in new | old if new.get(key) != old.get(key)]
    if changed or data.fingerprint != terms.fingerprint:
        cause = (
            f"the spec differs from the sweep's in {', '.join(changed)}"
            if changed
            else "the data has changed"
        )
        raise RunError(f"cannot resume {folder.path}: {cause}\nhelp: start a new sweep, with another --out")
    folder.write_text(SPEC, spec.to_toml())
    folder.write_terms(terms._replace(source=data.source or terms.source, data_dir=data_dir))


def _publish(folder: SweepFolder, sweep: Sweep, spec: Spec, candidates: Candidates) -> None:
    best = sweep.best and candidates.spec(sweep.best.values).with_values(sweep.best.sets or {})
    if best:
        folder.write_text(BEST_SPEC, best.to_toml())
    folder.write_json(RESULT, sweep.to_json(Path()))
    folder.write_text(REPORT, sweep_page(sweep, spec.name, best))
    if not best:
        reasons = list(dict.fromkeys(trial.reason for trial in sweep.trials if trial.reason))
        listed = "".join(f"\n  {reason}" for reason in reasons[:3])
        raise RunError(f"no trial was completed; {folder.path / REPORT} has the reasons, such as:{listed}")
