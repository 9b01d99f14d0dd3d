"""How a model is trained, as the validator resolved it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any, Literal, NamedTuple, NotRequired

from annotated_types import Ge, Gt, Interval
from typing_extensions import TypedDict

from nnspec.graph.dims import Shape
from nnspec.graph.layer import NOTHING, Entry, Weight
from nnspec.graph.value import Value

TargetKind = Literal["class", "binary", "number", "sign", "distribution", "class_list", "sequence"]
"""class: int64 ids. binary: floats in 0..1. number: any floats. sign: floats, 1 or -1.
distribution: probabilities. class_list: int64 ids padded with -1. sequence: CTC's padded int64 ids."""

Unit = Literal["step", "epoch"]

HUB = "hf:"
"""Starts the name of weights on the Hugging Face Hub."""

_Count = Annotated[int, Gt(0)]
_USUAL_PATIENCE = 5
_USUAL_DECAY = 0.999


class Target(NamedTuple):
    """What a loss needs from the data."""

    field: str
    kind: TargetKind
    shape: Shape
    """With the batch axis. For a sequence, the last size is the most steps that fit."""
    classes: int | None = None


class LossTerm(NamedTuple):
    name: str
    loss: Entry
    inputs: tuple[Value, ...]
    target: Target | Value | None
    scale: float = 1.0
    dim: int | None = None
    """The class axis of the first input, for a classification loss."""
    kind: TargetKind | None = None
    """What the target holds, also where it is a value of the model."""
    ignored: int | None = None
    """A target id that counts for nothing: `ignore_index`, which also pads texts, or CTC's blank."""
    weights: Mapping[str, Weight] = NOTHING
    """Parameters that the loss itself owns."""
    target_shape: Shape = ()
    """The shape in which the loss takes its target, which may arrive with one axis of size 1 more or less."""

    def weight_path(self, name: str) -> str:
        """How a Group names one of the loss's own parameters."""
        return f"loss:{self.name}.{name}"


class Group(NamedTuple):
    """Parameters that share an optimizer and its arguments."""

    optimizer: Entry
    parameters: tuple[str, ...]
    """Keys of `Graph.parameters`, and `LossTerm.weight_path`s. None is frozen or tied."""


class Scheduling(NamedTuple):
    """How the learning rates change. Without a scheduler there is only the warm-up."""

    schedulers: tuple[Entry, ...] = ()
    """One for each group, with the arguments that differ between groups settled."""
    interval: Unit = "epoch"
    warmup_steps: int = 0


class EarlyStopping(TypedDict):
    patience: NotRequired[_Count]
    min_delta: NotRequired[Annotated[float, Ge(0)]]


class Averaging(TypedDict):
    decay: Annotated[float, Interval(ge=0, lt=1)]


class StartingWeights(TypedDict):
    path: str
    skip: NotRequired[str | list[str]]


class TrainSettings(Entry):
    """How long, where and in what batches the model trains."""

    epochs: _Count | None = None
    steps: _Count | None = None
    batch_size: _Count = 64
    seed: Annotated[int, Interval(ge=0, lt=2**63)] = 0
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    device: str = "auto"
    shuffle: bool = True
    drop_last: bool = False
    accumulate: _Count = 1
    clip_grad_norm: Annotated[float, Gt(0)] | None = None
    early_stopping: bool | _Count | EarlyStopping = False
    ema: bool | Annotated[float, Interval(ge=0, lt=1)] | Averaging = False
    metrics: list[str] | None = None
    monitor: str | None = None
    weights: str | StartingWeights | None = None
    fast: bool = True
    cuda_graph: bool = False
    fsdp: bool = False
    tensorboard: bool = False
    checkpoint_every: _Count | None = None

    @property
    def patience(self) -> int | None:
        """How many epochs without improvement end the run; None for no early stopping."""
        if isinstance(self.early_stopping, dict):
            return self.early_stopping.get("patience", _USUAL_PATIENCE)
        return _USUAL_PATIENCE if self.early_stopping is True else self.early_stopping or None

    @property
    def min_delta(self) -> float:
        """The least change that early stopping takes for an improvement."""
        return self.early_stopping.get("min_delta", 0.0) if isinstance(self.early_stopping, dict) else 0.0

    @property
    def ema_decay(self) -> float | None:
        if isinstance(self.ema, dict):
            return self.ema["decay"]
        return _USUAL_DECAY if self.ema is True else self.ema or None

    @property
    def weights_path(self) -> str | None:
        return self.weights["path"] if isinstance(self.weights, dict) else self.weights

    @property
    def weights_skip(self) -> list[str]:
        skip = self.weights.get("skip", []) if isinstance(self.weights, dict) else []
        return [skip] if isinstance(skip, str) else skip


class Recipe(NamedTuple):
    losses: tuple[LossTerm, ...] = ()
    groups: tuple[Group, ...] = ()
    """Each trainable parameter is in exactly one. Those that no rule of the spec matches come first."""
    scheduling: Scheduling = Scheduling()
    train: TrainSettings = TrainSettings()
    data: Any = None
    sparse: frozenset[str] = frozenset()
    """The parameters whose gradients are sparse."""

    @property
    def values(self) -> list[Value]:
        """Every value of the model that a loss reads."""
        read = (value for term in self.losses for value in (*term.inputs, term.target))
        return list(dict.fromkeys(value for value in read if isinstance(value, Value)))
