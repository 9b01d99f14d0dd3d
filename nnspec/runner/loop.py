"""Takes a run from wherever it stands to its last epoch."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from time import perf_counter

from torch import nn

from nnspec.catalog.metrics import Monitor
from nnspec.diagnostics import RunError
from nnspec.runfolder.folder import Row, RunFolder, extend_history
from nnspec.runner.console import Console
from nnspec.runner.randomness import derive
from nnspec.runner.scoring import Scorer
from nnspec.runner.signals import StopRequest, exit_for
from nnspec.runner.state import Diverged, TrainingState

_SECONDS_BETWEEN_LOOKS = 0.2
_SECONDS_BETWEEN_WAITS = 2.0
_SECONDS_BETWEEN_CHECKPOINTS = 600


class Epoch(dict[str, float]):
    """An epoch's row of the history, as a callback gets it."""

    model: nn.Module
    """The module that is being trained."""


Callback = Callable[[Epoch], object]


class _Stopped(Exception):
    pass


class Loop:
    def __init__(
        self,
        state: TrainingState,
        validate: Scorer | None,
        monitor: Monitor | None,
        folder: RunFolder,
        console: Console,
        stop: StopRequest,
    ) -> None:
        """`monitor` names its part. Without one, the best weights are the latest."""
        self._state, self._validate, self._monitor = state, validate, monitor
        self._folder, self._console, self._stop = folder, console, stop
        self._settings = state.network.graph.recipe.train
        self._world = state.network.world
        self._next_look = 0.0
        self._saved_at = self._counted_to = perf_counter()

    @property
    def ending(self) -> str | None:
        """Why the run is over; None while it is not."""
        progress, patience = self._state.progress, self._settings.patience
        if progress.step >= self._state.timetable.steps and not progress.position:
            return "finished"
        return "early_stopping" if patience and progress.stale_epochs >= patience else None

    def run(self, callbacks: list[Callback]) -> str:
        """Returns why it ended. Only the chief calls the callbacks; one that returns True ends the run."""
        while not self.ending:
            self._train_epoch()
            epoch = Epoch(self._close_epoch())
            epoch.model = self._state.network.model
            self._save()
            self._console.epoch(epoch, self._state.timetable.epochs, self._is_best)
            answers = [callback(epoch) for callback in callbacks if self._world.is_chief]
            if callbacks and self._state.step.replayed:
                self._state.step.replayed.notice_changes()
            if self._world.any(any(answers)):
                return self.ending or "callback"
            self.heed_signals()
        return self.ending

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Surrounds `run` and whatever else calls `heed_signals`, and ends them in good order."""
        try:
            try:
                yield
            except _Stopped:
                if self._state.progress.position:
                    self._save()
                step = self._state.progress.step
                self._console.say(f"stopped after step {step}; go on with: {self._folder.resume_command}")
                raise exit_for(self._stop.signal) from None
        except Diverged as error:
            kept = (
                f"; {self._folder.path} keeps the last good checkpoint" if self._folder.has_checkpoint else ""
            )
            advice = "lower optimizer.lr, set train.clip_grad_norm, or look for huge values in the data"
            raise RunError(f"training diverged: {error}{kept}\nhelp: {advice}") from None

    def heed_signals(self) -> None:
        if self._world.any(bool(self._stop.signal)):
            self._stop.signal = max(self._world.gather(self._stop.signal))
            raise _Stopped

    def _train_epoch(self) -> None:
        state, stop, any_process = self._state, self._stop, self._world.any
        progress, timetable = state.progress, state.timetable
        self._counted_to = perf_counter()
        length = min(timetable.steps_in_epoch, timetable.steps - progress.step + progress.position)
        order = timetable.order(progress.epoch)
        augment_seed = derive(self._settings.seed, "augment", progress.epoch)
        every = self._settings.checkpoint_every
        state.network.set_training(True)
        if not progress.position:
            state.reseed()
            state.tally.load_state([])
        self._console.start_bar(f"epoch {progress.epoch + 1}/{timetable.epochs}", length, progress.position)
        while progress.position < length:
            if progress.position + 1 == length:
                progress.rates = state.optimizer.lrs
            state.step(order, timetable.spans(progress.position), augment_seed)
            if state.average:
                state.average.update(progress.step)
            state.schedule.after_step()
            progress.position += 1
            progress.step += 1
            must_save = every is not None and progress.step % every == 0
            if any_process(must_save or stop.signal > 0 or perf_counter() > self._next_look):
                self._look_up(must_save)
        self._settle()

    def _look_up(self, must_save: bool) -> None:
        """What need not be done in every step."""
        network = self._state.network
        waits = network.device.type != "cpu" and not network.plan.replayed
        self._settle(waits)
        self._console.move_bar(self._state.progress.position, self._state.tally.results)
        self.heed_signals()
        if self._world.any(must_save or perf_counter() - self._saved_at > _SECONDS_BETWEEN_CHECKPOINTS):
            self._settle()
            self._save()
            self._counted_to = perf_counter()
        self._next_look = perf_counter() + (_SECONDS_BETWEEN_WAITS if waits else _SECONDS_BETWEEN_LOOKS)

    def _settle(self, waits: bool = True) -> None:
        progress = self._state.progress
        if self._world.any(not self._state.tally.settle(waits)):
            raise Diverged(
                f"the loss became NaN or infinite in epoch {progress.epoch + 1}, by step {progress.step}"
            )
        now = perf_counter()
        progress.seconds += now - self._counted_to
        self._counted_to = now

    def _close_epoch(self) -> Row:
        state, progress = self._state, self._state.progress
        scores = {"val": self._validation()} if self._validate else {}
        state.tally.load_state(self._world.gather(state.tally.state()))
        row: Row = {"epoch": progress.epoch + 1, "step": progress.step}
        for part, results in ({"train": state.tally.results()} | scores).items():
            row |= {f"{part}_{name}": value for name, value in results.items()}
        for number, rate in enumerate(progress.rates or state.optimizer.lrs, 1):
            row["lr" if number == 1 else f"lr_{number}"] = float(rate)
        row["train_seconds"] = round(progress.seconds, 6)
        progress.history = extend_history(progress.history, row)
        progress.epoch += 1
        progress.position, progress.seconds, progress.rates = 0, 0.0, []
        self._judge(row)
        return row

    def _validation(self) -> Row:
        assert self._validate
        average = self._state.average
        with average.applied() if average else nullcontext():
            results = self._validate.metrics(self.heed_signals)
        if not math.isfinite(results["loss"]):
            raise Diverged(
                f"the validation loss is NaN or infinite in epoch {self._state.progress.epoch + 1}"
            )
        return results

    def _judge(self, row: Row) -> None:
        progress, monitor = self._state.progress, self._monitor or Monitor("train", "loss", False)
        value = row[f"{monitor.part}_{monitor.name}"]
        self._state.schedule.after_epoch(value, monitor.higher_is_better)
        cost = -value if monitor.higher_is_better else value
        if math.isnan(cost):
            cost = math.inf
        if not self._monitor or progress.best_cost is None or cost < progress.best_cost:
            progress.best_epoch, progress.best_cost = progress.epoch, cost
        if progress.cost_to_beat is None or cost < progress.cost_to_beat - self._settings.min_delta:
            progress.cost_to_beat, progress.stale_epochs = cost, 0
        else:
            progress.stale_epochs += 1

    @property
    def _is_best(self) -> bool:
        progress = self._state.progress
        return self._monitor is not None and progress.best_epoch == progress.epoch

    def _save(self) -> None:
        try:
            self._state.save(self._folder)
        except Diverged:
            raise
        except RunError as error:
            advice = (
                f"no checkpoint was harmed; once that is mended, go on with: {self._folder.resume_command}"
            )
            raise RunError(f"{error}\nhelp: {advice}") from error
        self._saved_at = perf_counter()
