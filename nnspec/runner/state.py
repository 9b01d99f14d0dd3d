"""All that changes as a run goes on, and the checkpoint that holds it."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field

import torch
from torch import Tensor

from nnspec.builder.optimizer import Optimizer
from nnspec.builder.schedule import Schedule
from nnspec.catalog.metrics import Metric
from nnspec.data import Data
from nnspec.diagnostics import RunError
from nnspec.runfolder.folder import BEST, CHECKPOINT, HISTORY, LAST, RunFolder
from nnspec.runner.averaging import Average
from nnspec.runner.batching import Timetable
from nnspec.runner.network import Network
from nnspec.runner.randomness import Randomness, derive
from nnspec.runner.step import Step
from nnspec.runner.tally import Tally
from nnspec.runner.weights import Files, read_tensors, weight_files, write_files

Tensors = dict[str, Tensor]


class Diverged(RunError):
    """A loss or a weight is no longer a finite number."""


@dataclass
class Progress:
    epoch: int = 0
    """How many are finished."""
    step: int = 0
    position: int = 0
    """Steps taken in the epoch under way."""
    seconds: float = 0.0
    """Spent on those steps."""
    rates: list[float] = field(default_factory=list)
    """The learning rates of the epoch's last step, once that has begun."""
    history: str = ""
    best_epoch: int = 0
    best_cost: float | None = None
    """The monitored value, negated where higher is better."""
    cost_to_beat: float | None = None
    """As `best_cost`, but moved only by gains that early stopping counts."""
    stale_epochs: int = 0

    @property
    def is_at_best(self) -> bool:
        """The best epoch has just ended."""
        return 0 < self.epoch == self.best_epoch and not self.position


class TrainingState:
    """The checkpoint is one file, and replacing it is the one moment at which a run advances on disk.

    The weight files and the history follow from it, so a resumed run writes them again.
    """

    def __init__(
        self, network: Network, data: Data, metrics: list[Metric], randomness: Randomness, fp16: bool
    ) -> None:
        graph, settings = network.graph, network.graph.recipe.train
        self.network, self.randomness = network, randomness
        self.progress = Progress()
        self.timetable = timetable = Timetable(graph, len(data.train))
        self.optimizer = Optimizer(graph, network.model, network.objective)
        self.schedule = Schedule(graph.recipe.scheduling, self.optimizer, timetable.steps, timetable.epochs)
        self.tally = Tally(network.objective, metrics, data.codec)
        self.step = Step(network, self.optimizer, data.train.to(network.device), self.tally, fp16)
        self._changing = network.weights.changing()
        decay = settings.ema_decay
        self.average = Average(self._changing, decay, ramps=settings.ema is True) if decay else None

    def reseed(self) -> None:
        seed = self.network.graph.recipe.train.seed
        self.randomness.seed(derive(seed, "step", self.progress.step, self.network.world.rank))

    def save(self, folder: RunFolder) -> None:
        checkpoint = self._checkpoint()
        self.network.world.on_chief(lambda: self._publish(folder, checkpoint, {CHECKPOINT: checkpoint}))

    def _checkpoint(self) -> Tensors:
        """Raises Diverged rather than give weights that are not finite."""
        network, scaler = self.network, self.step.scaler
        network.replica.agree()
        weights = network.weights.whole()
        for name in self._changing:
            if not weights[name].sum().isfinite():
                raise Diverged(f"{name} is no longer finite after step {self.progress.step}")
        moments, layout = self.optimizer.state()
        own = (
            {"randomness": self.randomness.state(), "tally": self.tally.state()}
            if self.progress.position
            else {}
        )
        state = {
            "progress": asdict(self.progress),
            "length": self.timetable.steps,
            "optimizer": layout,
            "schedule": self.schedule.state(),
            "scaler": scaler.state_dict() if scaler else None,
            "processes": network.world.gather(own),
        }
        parts = {
            "weights": weights,
            "average": network.weights.whole(self.average.tensors) if self.average else {},
            "optimizer": moments,
        }
        tensors = {
            f"{part}/{name}": tensor for part, named in parts.items() for name, tensor in named.items()
        }
        return tensors | {"state": torch.frombuffer(bytearray(json.dumps(state), "ascii"), dtype=torch.uint8)}

    def restore(self, folder: RunFolder) -> None:
        network, world = self.network, self.network.world
        checkpoint = world.tensors_from_chief(lambda: read_tensors(folder, CHECKPOINT))
        with folder.reading(CHECKPOINT):
            state = json.loads(checkpoint["state"].numpy().tobytes())
            self.progress = Progress(**state["progress"])
            self._check_length(state["length"])
            network.weights.load(_part(checkpoint, "weights"))
            if self.average:
                network.weights.load(_part(checkpoint, "average"), into=self.average.tensors)
            self.optimizer.load_state(_part(checkpoint, "optimizer"), state["optimizer"])
            self.schedule.load_state(state["schedule"])
            if self.step.scaler and state["scaler"]:
                self.step.scaler.load_state_dict(state["scaler"])
            processes = state["processes"]
            if self.progress.position and len(processes) == world.size:
                self.randomness.load_state(processes[world.rank]["randomness"])
                self.tally.load_state([processes[world.rank]["tally"]])
            elif self.progress.position:
                self.reseed()
                self.tally.load_state(process["tally"] for process in processes if world.is_chief)
        world.on_chief(lambda: self._publish(folder, checkpoint, {}))

    def _check_length(self, planned: int) -> None:
        steps = self.timetable.steps
        if steps < self.progress.step:
            raise RunError(
                f"the run has already taken {self.progress.step} steps, so it cannot end after {steps}"
            )
        if steps != planned and self.schedule.follows_length:
            raise RunError(
                "the run's length cannot change, because its scheduler spread the learning rates over "
                f"{planned} steps: start a new run, with --weights set to this run's {LAST}"
            )

    def _publish(self, folder: RunFolder, checkpoint: Tensors, first: Files) -> None:
        progress, weights = self.progress, _part(checkpoint, "weights")
        best = weight_files(BEST, weights | _part(checkpoint, "average")) if progress.is_at_best else {}
        write_files(folder, first | best | weight_files(LAST, weights))
        folder.write_text(HISTORY, progress.history)


def _part(checkpoint: Tensors, part: str) -> Tensors:
    prefix = f"{part}/"
    return {
        name.removeprefix(prefix): tensor for name, tensor in checkpoint.items() if name.startswith(prefix)
    }
