"""A run from start to finish: its data, its processes, its folder and its result."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import torch

from nnspec.analysis.memory import training_memory
from nnspec.builder import build
from nnspec.builder.model import require_memory
from nnspec.catalog import plugins
from nnspec.catalog.metrics import Metric, Monitor, choose_metrics, choose_monitor
from nnspec.data import Data, Split
from nnspec.diagnostics import RunError
from nnspec.lowering import Plan, plan
from nnspec.runfolder import claim
from nnspec.runfolder.folder import (
    BEST,
    HISTORY,
    LAST,
    LEARNED,
    REPORT,
    RESULT,
    SPEC,
    START,
    Manifest,
    RunFolder,
    checksum,
)
from nnspec.runfolder.report import write_report
from nnspec.runner import board, signals
from nnspec.runner.console import Console
from nnspec.runner.devices import choose_device, explaining_memory
from nnspec.runner.job import Job, open_job_data, spec_digests
from nnspec.runner.loop import Callback, Loop
from nnspec.runner.network import Network, build_empty
from nnspec.runner.randomness import Randomness, isolated
from nnspec.runner.scoring import Scorer, defined
from nnspec.runner.state import TrainingState
from nnspec.runner.torchrun import torchrun_rank
from nnspec.runner.weights import weight_files, write_files
from nnspec.runner.world import World
from nnspec.version import __version__


def train(job: Job, devices: int, callback: Callback | None, progress: bool) -> RunFolder:
    """As the only process, as the first of `devices`, or as one of those that torchrun started."""
    rank = torchrun_rank()
    is_launched, is_chief = rank is not None, not rank
    if job.out and not job.resumes and not is_launched:
        claim.require_free(job.out)
    console = Console(progress and is_chief)
    if not is_launched and devices == 1:
        return take_part(job, open_job_data(job, console.shown), World(), console, callback)
    from nnspec.runner import launch

    if is_launched:
        # Had it not joined yet, a process that lacks the data would keep the others waiting for half an hour.
        with launch.join_torchrun(devices) as group:
            data = group.on_each(lambda: open_job_data(job, console.shown))
            return take_part(job, data, group, console, callback)
    data = open_job_data(job, console.shown)
    with launch.start_workers(job, data, devices) as group:
        return take_part(job, data, group, console, callback)


def take_part(
    job: Job, data: Data, world: World, console: Console, callback: Callback | None = None
) -> RunFolder:
    device = choose_device(data.graph.recipe.train.device, world.place, world.neighbours)
    with ExitStack() as stack:
        stack.callback(console.close)
        stack.enter_context(explaining_memory())
        randomness = stack.enter_context(isolated(device))
        return _Session(job, data, world, console, device, randomness, stack).run(callback)


class _Session:
    def __init__(
        self,
        job: Job,
        data: Data,
        world: World,
        console: Console,
        device: torch.device,
        randomness: Randomness,
        stack: ExitStack,
    ) -> None:
        self._job, self._data, self._world, self._console = job, data, world, console
        self._device, self._randomness, self._stack = device, randomness, stack
        self._graph, self._settings = data.graph, data.graph.recipe.train
        self._metrics = choose_metrics(self._graph.recipe.losses, self._settings.metrics)
        self._hardware = device.type + " with FSDP" * self._settings.fsdp
        self._stored = RunFolder(job.out) if job.out and job.resumes else None

    def run(self, callback: Callback | None) -> RunFolder:
        data, world = self._data, self._world
        self._console.notes(data.notes)
        if self._settings.tensorboard:
            board.require_tensorboard()
        # Processes that disagree on whether they resume would wait for each other in different calls.
        self._require_agreement()
        if self._stored:
            self._lock(self._stored)
        chosen = self._plan()
        state = self._state(chosen)
        monitor = _monitor(state, self._metrics, has_validation=bool(data.val))
        stop = self._stack.enter_context(signals.deferred())
        folder = self._stored or self._create(state, chosen)
        loop = Loop(state, self._scorer(state, data.val), monitor, folder, self._console, stop)
        if self._stored and world.on_chief(partial(self._take_up, folder, loop, chosen)):
            self._console.say(f"{folder.path} has finished already; a larger --epochs would take it further")
            return folder
        self._introduce(folder, state, chosen)
        callbacks = [callback] if callback else []
        if self._settings.tensorboard and world.is_chief:
            callbacks.insert(0, self._stack.enter_context(board.logging_to(folder)))
        with loop.guarded():
            ending = loop.run(callbacks)
            # A callback may have changed the weights since they were saved.
            holds_best = state.progress.is_at_best and not (callback or state.average)
            if (data.val or data.test) and world.any(not holds_best):
                state.network.weights.load_file(folder, BEST)
            scores = self._final_scores(state, loop.heed_signals)
        world.on_chief(
            lambda: self._finish(folder, self._result(folder, state, chosen, monitor, ending) | scores)
        )
        return folder

    def _lock(self, folder: RunFolder) -> None:
        self._world.on_chief(lambda: self._stack.enter_context(claim.locked(folder)))

    def _require_agreement(self) -> None:
        views = self._world.gather([self._data.fingerprint, spec_digests(self._data.spec), self._job.resumes])
        for rank, view in enumerate(views):
            for subject, own, first in zip(("data", "spec", "run folder"), view, views[0], strict=True):
                if own != first:
                    raise RunError(f"process {rank} does not have the same {subject} as process 0")

    def _plan(self) -> Plan:
        def decide() -> Any:
            if self._stored and (stored := self._stored.manifest().plans.get(self._hardware)):
                return stored
            # FSDP gathers a layer's weights when that layer is called, which a rewrite may skip.
            fast = self._settings.fast and not self._settings.fsdp
            return plan(self._graph, self._device, self._settings.precision, fast).to_json()

        return Plan.from_json(self._world.on_chief(decide))

    def _state(self, chosen: Plan) -> TrainingState:
        graph, stored = self._graph, self._stored
        self._require_memory()
        restores = stored is not None and self._world.on_chief(lambda: _has_begun(stored))
        is_filled = restores or (stored is not None and self._settings.weights)
        model = build_empty(graph) if is_filled else build(graph, seed=self._settings.seed)
        network = Network(graph, model, chosen, self._device, self._world, trains=True)
        state = TrainingState(
            network, self._data, self._metrics, self._randomness, chosen.precision == "fp16"
        )
        if stored and restores:
            state.restore(stored)
        elif stored and is_filled:
            network.weights.load_file(stored, START)
        return state

    def _require_memory(self) -> None:
        """A GPU says so when it is full; a host swaps, or kills the process."""
        if self._device.type != "cpu":
            return
        world, batch = self._world, min(self._settings.batch_size, len(self._data.train))
        memory = training_memory(self._graph, -(-batch // world.size))
        copied = (memory.total - memory.activations) // (world.size if self._settings.fsdp else 1)
        advice = "lower train.batch_size, or see `nnspec summary` for where it goes"
        needed = (copied + memory.activations) * world.neighbours
        require_memory(needed, f"training {self._graph.name} on batches of {batch} needs", advice)

    def _create(self, state: TrainingState, chosen: Plan) -> RunFolder:
        job, data = self._job, self._data
        # A seed gives the same first weights again; a file may not be there when the run resumes.
        first = state.network.weights.whole() if self._settings.weights else None
        manifest = Manifest(
            source=data.source,
            data_dir=job.data_dir,
            fingerprint=data.fingerprint,
            learned_checksum=checksum(data.learned),
            spec_digests=spec_digests(data.spec),
            plans={self._hardware: chosen.to_json()},
            started_from=self._settings.weights_path,
            plugins=[Path(file).name for file in plugins.FILES],
            versions={"nnspec": __version__, "torch": str(torch.__version__)},
        )

        def fill(folder: RunFolder) -> None:
            folder.write_text(SPEC, self._spec_text())
            folder.write_json(LEARNED, data.learned)
            folder.write_text(HISTORY, "")
            if first:
                write_files(folder, weight_files(START, first))
            folder.write_manifest(manifest)

        folder = RunFolder(
            self._world.on_chief(lambda: str(claim.create(job.out, self._graph.name, fill).path))
        )
        self._lock(folder)
        return folder

    def _spec_text(self) -> str:
        values = {"data.source": self._data.source, "train.weights": self._settings.weights and START}
        return self._data.spec.with_values({key: value for key, value in values.items() if value}).to_toml()

    def _take_up(self, folder: RunFolder, loop: Loop, chosen: Plan) -> bool:
        """Readies a stored run's folder for more training, unless there is none to do."""
        endings = [folder.path / name for name in (RESULT, REPORT)]
        if loop.ending and all(path.exists() for path in endings):
            return True
        for path in endings:
            path.unlink(missing_ok=True)
        folder.write_text(SPEC, self._spec_text())
        stored = folder.manifest()
        plans = stored.plans | {self._hardware: chosen.to_json()}
        folder.write_manifest(stored._replace(source=self._data.source or stored.source, plans=plans))
        return False

    def _scorer(self, state: TrainingState, split: Split | None) -> Scorer | None:
        return (
            Scorer(state.network, split, self._metrics, self._data.codec, self._randomness) if split else None
        )

    def _introduce(self, folder: RunFolder, state: TrainingState, chosen: Plan) -> None:
        sizes = ", ".join(f"{size:,} {name}" for name, size in self._data.sizes.items() if size)
        devices = f"{self._world.size} x {self._device.type}" if self._world.size > 1 else self._device
        self._console.say(
            f"{self._graph.name}: {self._graph.parameter_count:,} parameters on {devices} "
            f"in {chosen.precision}; samples: {sizes}; run: {folder.path}"
        )
        if self._job.explains:
            self._console.say(str(chosen))
        if state.progress.step:
            self._console.say(f"resuming after step {state.progress.step} of {state.timetable.steps}")

    def _final_scores(self, state: TrainingState, pause: Callable[[], None]) -> dict[str, Any]:
        """Only here is the test set scored. Without one, the details are of the validation set."""
        name = "test" if self._data.test and self._job.scores_test else "val"
        scorer = self._scorer(state, self._data.test if name == "test" else self._data.val)
        if not scorer:
            return {"test": None, "details": None}
        results, details = scorer.review(pause)
        return {"test": defined(results) if name == "test" else None, "details": {"split": name} | details}

    def _result(
        self, folder: RunFolder, state: TrainingState, chosen: Plan, monitor: Monitor | None, ending: str
    ) -> dict[str, Any]:
        history, progress = folder.history(), state.progress
        best = history[progress.best_epoch - 1]
        return {
            "name": self._graph.name,
            "data": self._data.source or "data from Python",
            "samples": self._data.sizes,
            "parameters": self._graph.parameter_count,
            "device": str(self._device),
            "processes": self._world.size,
            "precision": chosen.precision,
            "epochs": progress.epoch,
            "steps": progress.step,
            "train_seconds": sum(row["train_seconds"] for row in history),
            "stopped": ending,
            "monitor": f"{monitor.part}_{monitor.name}" if monitor else None,
            "best_epoch": progress.best_epoch,
            "val": {name.removeprefix("val_"): best[name] for name in best if name.startswith("val_")}
            or None,
        }

    def _finish(self, folder: RunFolder, result: dict[str, Any]) -> None:
        folder.write_json(RESULT, result)
        write_report(folder)
        if result["stopped"] == "early_stopping":
            self._console.say(f"stopped early: no gain in the last {self._settings.patience} epoch(s)")


def _has_begun(folder: RunFolder) -> bool:
    """A run with a history and no checkpoint has lost it, and must not quietly start over."""
    return folder.has_checkpoint or (folder.path / LAST).exists() or bool(folder.history())


def _monitor(state: TrainingState, metrics: list[Metric], has_validation: bool) -> Monitor | None:
    recipe = state.network.graph.recipe
    wanted = recipe.train.monitor
    if not wanted and state.schedule.watches_score:
        candidates = (choose_monitor(recipe.losses, metrics, metric.name) for metric in metrics)
        wanted = next((monitor.name for monitor in candidates if monitor.higher_is_better), None)
    monitor = choose_monitor(recipe.losses, metrics, wanted)
    if monitor.part == "val" and not has_validation:
        raise RunError(
            f"train.monitor is {wanted}, but there is no validation data: set data.val_split above 0"
        )
    if not has_validation and not wanted:
        return None
    return monitor._replace(part=monitor.part or ("val" if has_validation else "train"))
