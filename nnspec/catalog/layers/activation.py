"""Activations that work on each value by itself."""

from __future__ import annotations

from typing import ClassVar, Literal

from nnspec.catalog.arguments import NonNegativeFloat, Positive
from nnspec.catalog.layers.base import (
    LAYERS,
    TorchLayer,
    require_float,
    traits_with,
)
from nnspec.diagnostics import Fault
from nnspec.graph import Family, Result, Tensor, Trait, Weight
from nnspec.graph.dims import same, show_size

_FROM_INPUT = frozenset({Trait.ELEMENTWISE, Trait.KEEPS_INPUT})
_FROM_OUTPUT = frozenset({Trait.ELEMENTWISE, Trait.KEEPS_OUTPUT})
_RISING = _FROM_INPUT | {Trait.MONOTONE}


class Activation(TorchLayer):
    family = Family.ACTIVATION
    traits = _FROM_INPUT
    integers: ClassVar[Literal["refused", "kept", "promoted"]] = "refused"
    temporaries: ClassVar[int] = 0
    """The number of tensors, each as large as the input, that it makes for the backward pass."""

    def apply(self, input: Tensor) -> Result:
        self.check()
        if self.integers == "refused" or input.dtype == "bool":
            require_float(input)
        promotes = self.integers == "promoted" and not input.is_float
        output = input._replace(dtype="float32") if promotes else input
        return Result(output, saved=self.temporaries * input.elements)

    def check(self) -> None:
        """Raises a fault for arguments that do not go together."""


class InPlaceActivation(Activation):
    inplace: bool = False


def _require_order(layer: Activation, low: str, high: str, strict: bool) -> None:
    lower, upper = getattr(layer, low), getattr(layer, high)
    if not (lower < upper if strict else lower <= upper):
        message = f"has {low} = {lower:g} and {high} = {upper:g}"
        raise Fault("bad-value", message, f"{low} must be below {high}", low if low in layer.given else high)


def _require_nonzero(layer: Activation, key: str) -> None:
    if getattr(layer, key) == 0:
        raise Fault("bad-value", f"has {key} = 0, but divides by it", "the default is 1", key)


@LAYERS.add
class ReLU(InPlaceActivation):
    """Sets negative values to zero."""

    traits = _FROM_OUTPUT | {Trait.MONOTONE, Trait.NON_NEGATIVE, Trait.RECTIFIER}
    integers = "kept"


@LAYERS.add
class ReLU6(InPlaceActivation):
    """Clamps values to the range from 0 to 6."""

    traits = _RISING | {Trait.NON_NEGATIVE}
    integers = "kept"


@LAYERS.add
class LeakyReLU(InPlaceActivation):
    """Scales negative values by a small slope."""

    traits = traits_with(_FROM_INPUT, {Trait.MONOTONE: lambda layer: layer.negative_slope >= 0})
    shown = ("negative_slope",)

    negative_slope: float = 0.01


@LAYERS.add
class PReLU(Activation):
    """Scales negative values by a learned slope, one in all or one for each channel.

    init: The first value of the slopes.
    """

    shown = ("num_parameters",)

    num_parameters: Positive = 1
    init: float = 0.25

    def apply(self, input: Tensor) -> Result:
        require_float(input)
        per_channel = self.num_parameters > 1
        if per_channel:
            channels = input.shape[1] if input.rank > 1 else 1
            if not same(channels, self.num_parameters):
                message = (
                    f"has num_parameters = {self.num_parameters}, but receives {show_size(channels)} channels"
                )
                help = 'use 1, or "${prev.shape[1]}" for a slope in each channel'
                raise Fault("width-mismatch", message, help, "num_parameters")
        return Result(
            input, weights={"weight": Weight((self.num_parameters,))}, reads=1 if per_channel else None
        )


@LAYERS.add
class RReLU(InPlaceActivation):
    """Scales negative values by a random slope in training, and by its mean in evaluation.

    lower: The least slope.
    upper: The greatest slope.
    """

    traits = _FROM_INPUT | {Trait.RANDOM}
    temporaries = 1

    lower: float = 1 / 8
    upper: float = 1 / 3

    def check(self) -> None:
        _require_order(self, "lower", "upper", strict=False)


@LAYERS.add
class ELU(InPlaceActivation):
    """Bends negative values to alpha * (exp(x) - 1).

    alpha: How far below zero the result levels off.
    """

    traits = traits_with(_FROM_INPUT, {Trait.MONOTONE: lambda layer: layer.alpha >= 0})

    alpha: float = 1.0


@LAYERS.add
class CELU(InPlaceActivation):
    """An ELU whose slope is continuous for any alpha.

    alpha: How far below zero the result levels off.
    """

    traits = _RISING

    alpha: float = 1.0

    def check(self) -> None:
        _require_nonzero(self, "alpha")


@LAYERS.add
class SELU(InPlaceActivation):
    """An ELU scaled so that activations keep a mean of 0 and a variance of 1."""

    traits = _RISING


@LAYERS.add
class GELU(Activation):
    """Weights each value by the normal distribution function at it."""

    approximate: Literal["none", "tanh"] = "none"


@LAYERS.add
class SiLU(InPlaceActivation):
    """x * sigmoid(x), also called swish."""


@LAYERS.add
class Mish(InPlaceActivation):
    """x * tanh(softplus(x))."""


@LAYERS.add
class Hardswish(InPlaceActivation):
    """x * hardsigmoid(x): a cheaper SiLU."""


@LAYERS.add
class Sigmoid(Activation):
    """Squashes values to between 0 and 1."""

    traits = _FROM_OUTPUT | {Trait.MONOTONE, Trait.UNIT_RANGE, Trait.NON_NEGATIVE}
    integers = "promoted"


@LAYERS.add
class Hardsigmoid(InPlaceActivation):
    """A straight ramp from 0 at -3 to 1 at 3."""

    traits = _RISING | {Trait.UNIT_RANGE, Trait.NON_NEGATIVE}


@LAYERS.add
class LogSigmoid(Activation):
    """The logarithm of the sigmoid."""

    traits = _RISING
    temporaries = 1


@LAYERS.add
class Tanh(Activation):
    """Squashes values to between -1 and 1."""

    traits = _FROM_OUTPUT | {Trait.MONOTONE, Trait.SIGNED_UNIT_RANGE}
    integers = "promoted"


@LAYERS.add
class Hardtanh(InPlaceActivation):
    """Clamps values to a range."""

    traits = traits_with(
        _RISING,
        {
            Trait.NON_NEGATIVE: lambda layer: layer.min_val >= 0,
            Trait.UNIT_RANGE: lambda layer: layer.min_val >= 0 and layer.max_val <= 1,
        },
    )
    shown = ("min_val", "max_val")
    integers = "kept"

    min_val: float = -1.0
    max_val: float = 1.0

    def check(self) -> None:
        _require_order(self, "min_val", "max_val", strict=True)


@LAYERS.add
class Softplus(Activation):
    """A smooth ReLU: log(1 + exp(beta * x)) / beta.

    beta: How sharp the bend is.
    threshold: The value of `beta * x` above which it is linear.
    """

    traits = traits_with(
        _FROM_INPUT,
        {
            # It steps down where it turns linear, by less than float32 can hold from a threshold of 20.
            Trait.MONOTONE: lambda layer: layer.threshold >= 20,
            Trait.NON_NEGATIVE: lambda layer: layer.beta > 0 and layer.threshold >= 0,
        },
    )

    beta: float = 1.0
    threshold: float = 20.0

    def check(self) -> None:
        _require_nonzero(self, "beta")


@LAYERS.add
class Softsign(Activation):
    """x / (1 + abs(x))."""

    traits = _RISING | {Trait.SIGNED_UNIT_RANGE}
    integers = "promoted"
    temporaries = 1


@LAYERS.add
class Tanhshrink(Activation):
    """x - tanh(x)."""

    traits = frozenset({Trait.ELEMENTWISE})
    integers = "promoted"
    temporaries = 1


@LAYERS.add
class Hardshrink(Activation):
    """Zeroes the values that lie within lambd of zero."""

    traits = _RISING

    lambd: float = 0.5


@LAYERS.add
class Softshrink(Activation):
    """Moves each value towards zero by lambd, and no further than zero."""

    traits = _RISING

    lambd: NonNegativeFloat = 0.5


@LAYERS.add
class Threshold(InPlaceActivation):
    """Replaces the values at or below a threshold.

    threshold: Values above it pass unchanged.
    value: What replaces the others.
    """

    traits = traits_with(_FROM_INPUT, {Trait.MONOTONE: lambda layer: layer.value <= layer.threshold})
    shown = ("threshold", "value")
    integers = "kept"

    threshold: float
    value: float
