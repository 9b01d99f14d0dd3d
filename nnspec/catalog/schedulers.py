"""The schedulers of torch.optim.lr_scheduler. A formula stands wherever PyTorch wants a function."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

from annotated_types import Interval, MinLen

from nnspec.catalog.arguments import NonNegative, NonNegativeFloat, Positive, PositiveFloat, Probability
from nnspec.catalog.factors import LENGTH
from nnspec.catalog.registry import Catalog
from nnspec.diagnostics import Fault
from nnspec.graph import Entry
from nnspec.graph.recipe import Unit

Rates = NonNegativeFloat | list[NonNegativeFloat]
Momentum = Annotated[float, Interval(ge=0, lt=1)]
Factor = NonNegativeFloat | str
Parts = Annotated[list[str | dict[str, Any]], MinLen(1)]


class GroupRate(NamedTuple):
    """What a scheduler needs to know of the parameter group that it drives."""

    lr: float
    base_lr: float | None
    """The rate that the spec wrote in [optimizer]."""
    is_written: bool
    has_momentum: bool

    def scaled(self, rate: float, anchor: float) -> float:
        """A rate of the scheduler, kept in this group's proportion to the base rate.

        Where the spec wrote no base rate, `anchor` is the scheduler's rate that stands for it.
        """
        base = self.base_lr or (anchor if self.is_written else None)
        return rate if not base or self.lr == base else rate * self.lr / base


class Scheduler(Entry):
    for_each_group: ClassVar[tuple[str, ...]] = ()
    """The arguments that may be a list, with an item for each parameter group."""
    formulas: ClassVar[tuple[str, ...]] = ()
    spans: ClassVar[tuple[str, ...]] = ()
    """The arguments that count the scheduler's advances."""
    watches_metric: ClassVar[bool] = False
    first_count: ClassVar[int] = 0
    """The first value that its formulas receive."""

    @property
    def usual_interval(self) -> Unit | None:
        """When it advances unless told; None for the unit in which the run is measured."""
        formulas = str([getattr(self, key) for key in self.formulas])
        return next((unit for unit in _UNITS if re.search(rf"\b{unit}\b", formulas)), None)

    @property
    def follows_length(self) -> bool:
        """Whether the rates depend on how long the run is."""
        return any(re.search(rf"\b{LENGTH}\b", str(getattr(self, key))) for key in self.formulas)

    def check(self) -> None:
        """Raises `Fault` for arguments that do not go together."""

    def for_group(self, index: int, group: GroupRate) -> Self:
        """Its arguments for one parameter group alone."""
        lists = {key: getattr(self, key) for key in self.for_each_group}
        return self.replace(**{key: items[index] for key, items in lists.items() if isinstance(items, list)})

    def lasting(self, length: int, epochs: int | None = None) -> Self:
        """With the counts inferred that make it span `length` advances. Raises `Fault` if it cannot."""
        return self


_UNITS: tuple[Unit, ...] = ("step", "epoch")

SCHEDULERS: Catalog[Scheduler] = Catalog(
    "scheduler",
    habits={
        "OneCycle": "OneCycleLR",
        "Cosine": "CosineAnnealingLR",
        "CosineDecay": "CosineAnnealingLR",
        "CosineDecayRestarts": "CosineAnnealingWarmRestarts",
        "ExponentialDecay": "ExponentialLR",
        "PolynomialDecay": "PolynomialLR",
    },
)


class _Counting(Scheduler):
    last_epoch: Literal[-1] = -1


@SCHEDULERS.add
class LambdaLR(_Counting):
    """The first rate times a formula of `epoch` or `step`, such as "0.95 ** epoch"."""

    for_each_group = formulas = ("lr_lambda",)

    lr_lambda: Factor | list[Factor]


@SCHEDULERS.add
class MultiplicativeLR(_Counting):
    """The previous rate times a number, or a formula of `epoch` or `step`."""

    for_each_group = formulas = ("lr_lambda",)
    first_count = 1

    lr_lambda: Factor | list[Factor]


@SCHEDULERS.add
class StepLR(_Counting):
    """Multiplies the rate by `gamma` at every multiple of `step_size`."""

    spans = ("step_size",)

    step_size: Positive
    gamma: NonNegativeFloat = 0.1


@SCHEDULERS.add
class MultiStepLR(_Counting):
    """Multiplies the rate by `gamma` at each milestone."""

    spans = ("milestones",)

    milestones: list[NonNegative]
    gamma: NonNegativeFloat = 0.1


@SCHEDULERS.add
class ConstantLR(_Counting):
    """Holds the rate at a fraction of itself until `total_iters`."""

    spans = ("total_iters",)

    factor: Annotated[float, Interval(gt=0, le=1)] = 1 / 3
    total_iters: NonNegative = 5


@SCHEDULERS.add
class LinearLR(_Counting):
    """Moves the rate in a straight line between two fractions of itself."""

    spans = ("total_iters",)

    start_factor: Annotated[float, Interval(gt=0, le=1)] = 1 / 3
    end_factor: Probability = 1.0
    total_iters: Positive = 5


@SCHEDULERS.add
class ExponentialLR(_Counting):
    """Multiplies the rate by `gamma` each time."""

    gamma: NonNegativeFloat


@SCHEDULERS.add
class PolynomialLR(_Counting):
    """Lowers the rate to zero along a polynomial."""

    spans = ("total_iters",)

    total_iters: Positive = 5
    power: NonNegativeFloat = 1.0


@SCHEDULERS.add
class CosineAnnealingLR(_Counting):
    """Lowers the rate along half a cosine wave, over the whole run unless `T_max` is given."""

    spans = ("T_max",)

    T_max: Positive | None = None
    eta_min: NonNegativeFloat = 0.0

    @property
    def usual_interval(self) -> Unit | None:
        return None if self.T_max else "step"

    @property
    def follows_length(self) -> bool:
        return not self.T_max

    def lasting(self, length: int, epochs: int | None = None) -> Self:
        return self.replace(T_max=self.T_max or length)


@SCHEDULERS.add
class CosineAnnealingWarmRestarts(_Counting):
    """Cosine annealing that starts over after each period."""

    spans = ("T_0",)

    T_0: Positive
    T_mult: Positive = 1
    eta_min: NonNegativeFloat = 0.0


@SCHEDULERS.add
class ReduceLROnPlateau(Scheduler):
    """Lowers the rate when the monitored metric has stopped improving."""

    for_each_group = ("min_lr",)
    watches_metric = True

    mode: Literal["min", "max"] = "min"
    factor: Annotated[float, Interval(ge=0, lt=1)] = 0.1
    patience: NonNegative = 10
    threshold: NonNegativeFloat = 1e-4
    threshold_mode: Literal["rel", "abs"] = "rel"
    cooldown: NonNegative = 0
    min_lr: Rates = 0
    eps: NonNegativeFloat = 1e-8

    @property
    def usual_interval(self) -> Unit | None:
        return "epoch"


class Cycle(_Counting):
    """Sets rates of its own, which PyTorch would write over those of the groups."""

    rates: ClassVar[tuple[str, ...]]
    """The arguments that are rates. The first stands for the optimizer's, and defaults to it."""

    cycle_momentum: bool = True

    @property
    def usual_interval(self) -> Unit | None:
        return "step"

    def for_group(self, index: int, group: GroupRate) -> Self:
        if self.given.get("cycle_momentum") and not group.has_momentum:
            message = "has cycle_momentum = true, but the optimizer has no momentum"
            raise Fault("scheduler-mismatch", message, "remove cycle_momentum", "cycle_momentum")
        own = super().for_group(index, group)
        anchor = getattr(own, self.rates[0])
        rates = {self.rates[0]: group.lr}
        for key in self.rates:
            rate = getattr(self, key)
            if isinstance(rate, list):
                rates[key] = rate[index]
            elif rate is not None:
                rates[key] = group.scaled(rate, anchor)
        return own.replace(**rates, cycle_momentum=self.cycle_momentum and group.has_momentum)


@SCHEDULERS.add
class CyclicLR(Cycle):
    """Moves the rate up and down between two bounds.

    mode: How the height changes from cycle to cycle.
    gamma: The decay of the height at each step, for `exp_range`.
    """

    rates = ("base_lr", "max_lr")
    for_each_group = (*rates, "base_momentum", "max_momentum")
    formulas = ("scale_fn",)
    first_count = 1

    base_lr: Rates | None = None
    max_lr: Rates
    step_size_up: Positive = 2000
    step_size_down: Positive | None = None
    mode: Literal["triangular", "triangular2", "exp_range"] = "triangular"
    gamma: PositiveFloat = 1.0
    scale_fn: str | None = None
    scale_mode: Literal["cycle", "iterations"] = "cycle"
    base_momentum: Momentum | list[Momentum] = 0.8
    max_momentum: Momentum | list[Momentum] = 0.9


@SCHEDULERS.add
class OneCycleLR(Cycle):
    """Raises the rate to a peak and then anneals it almost to zero, once over the whole run."""

    rates = ("max_lr",)
    for_each_group = (*rates, "base_momentum", "max_momentum")

    max_lr: Rates | None = None
    total_steps: Positive | None = None
    epochs: Positive | None = None
    steps_per_epoch: Positive | None = None
    pct_start: Probability = 0.3
    anneal_strategy: Literal["cos", "linear"] = "cos"
    base_momentum: Momentum | list[Momentum] = 0.85
    max_momentum: Momentum | list[Momentum] = 0.95
    div_factor: PositiveFloat = 25.0
    final_div_factor: PositiveFloat = 1e4
    three_phase: bool = False

    @property
    def follows_length(self) -> bool:
        return not self.total_steps

    def lasting(self, length: int, epochs: int | None = None) -> Self:
        total, key = self.total_steps or length, "total_steps"
        if not self.total_steps and self.epochs and self.steps_per_epoch:
            total, key = self.epochs * self.steps_per_epoch, "steps_per_epoch"
        elif not self.total_steps and self.epochs and epochs:
            total, key = length * self.epochs // epochs, "epochs"
        if total < length:
            message = f"ends after {total} steps, but has to last for {length}"
            raise Fault("scheduler-mismatch", message, f"remove {key} to have it inferred", key)
        # PyTorch divides by zero where the rise is exactly one step long.
        rise = self.pct_start + (1e-9 if self.pct_start * total == 1 else 0)
        return self.replace(total_steps=total, pct_start=rise if rise <= 1 else self.pct_start - 1e-9)


class Composite(Scheduler):
    """Holds other schedulers. The validator replaces their tables with entries."""

    schedulers: Parts

    @property
    def parts(self) -> Sequence[Scheduler]:
        return [part for part in self.schedulers if isinstance(part, Scheduler)]

    @property
    def usual_interval(self) -> Unit | None:
        # A cosine without T_max fits either unit, so it leaves the choice to the counts of the others.
        firm = (part for part in self.parts if not isinstance(part, CosineAnnealingLR))
        return next((part.usual_interval for part in firm if part.usual_interval), None)

    @property
    def follows_length(self) -> bool:
        return any(part.follows_length for part in self.parts)

    def part_lengths(self, length: int) -> list[int]:
        return [length] * len(self.parts)

    def for_group(self, index: int, group: GroupRate) -> Self:
        return self.replace(schedulers=[part.for_group(index, group) for part in self.parts])

    def check_part(self, index: int, part: Scheduler) -> None:
        if part.watches_metric:
            help = "use it alone; warmup_steps works with it"
            raise Fault("scheduler-mismatch", f"cannot hold {part.type}", help, ("schedulers", index))


@SCHEDULERS.add
class ChainedScheduler(Composite):
    """Applies several schedulers at once."""


@SCHEDULERS.add
class SequentialLR(Composite, _Counting):
    """Hands over from one scheduler to the next at each milestone."""

    spans = ("milestones",)

    milestones: list[Positive]

    def check(self) -> None:
        wanted = len(self.schedulers) - 1
        if len(self.milestones) != wanted or any(a >= b for a, b in pairwise(self.milestones)):
            message = f"has milestones = {self.milestones} for {len(self.schedulers)} schedulers"
            help = f"list {wanted}, in rising order: one for each change of scheduler"
            raise Fault("bad-value", message, help, "milestones")

    def check_part(self, index: int, part: Scheduler) -> None:
        super().check_part(index, part)
        if index and isinstance(part, Composite):
            help = "PyTorch cannot hand over to it; list its schedulers here, or chain the two"
            raise Fault("scheduler-mismatch", f"cannot hold {part.type}", help, ("schedulers", index))

    def part_lengths(self, length: int) -> list[int]:
        return [max(1, end - start) for start, end in pairwise([0, *self.milestones, length])]
