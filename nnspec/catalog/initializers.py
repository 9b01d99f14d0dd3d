"""The functions of torch.nn.init, without their underscore."""

from __future__ import annotations

import math
from typing import ClassVar, Literal

from nnspec.catalog.arguments import NonNegativeFloat, Positive, PositiveFloat, Probability
from nnspec.catalog.registry import Catalog
from nnspec.diagnostics import Fault
from nnspec.graph import Entry, Shape
from nnspec.graph.dims import show_shape, usual


class Initializer(Entry):
    ranks: ClassVar[range] = range(64)

    def check_arguments(self) -> None:
        """Raises Fault for arguments that do not go together."""

    def check_weight(self, path: str, shape: Shape) -> None:
        if len(shape) not in self.ranks:
            most = "or more" if self.ranks.stop > 6 else f"to {self.ranks[-1]}"
            count = self.ranks.start if len(self.ranks) == 1 else f"{self.ranks.start} {most}"
            message = f"needs a weight with {count} axes, but {path} is {show_shape(shape)}"
            help = 'match by type, as in match = ["Conv2d", "Linear"], or leave it out with "!NAME"'
            raise Fault("init-rank", message, help)


INITIALIZERS: Catalog[Initializer] = Catalog(
    "initializer",
    habits={
        "glorot_uniform": "xavier_uniform",
        "glorot_normal": "xavier_normal",
        "he_uniform": "kaiming_uniform",
        "he_normal": "kaiming_normal",
        "truncated_normal": "trunc_normal",
    },
)


def _require_order(low: float, high: float) -> None:
    if low > high:
        raise Fault("bad-value", f"has a = {low} above b = {high}", "a is the lower bound", "a")


@INITIALIZERS.add
class uniform(Initializer):
    """Uniform between a and b."""

    a: float = 0.0
    b: float = 1.0

    def check_arguments(self) -> None:
        _require_order(self.a, self.b)


@INITIALIZERS.add
class normal(Initializer):
    """Normal with this mean and standard deviation."""

    mean: float = 0.0
    std: NonNegativeFloat = 1.0


@INITIALIZERS.add
class trunc_normal(Initializer):
    """Normal, redrawn until it lies between the absolute bounds a and b."""

    mean: float = 0.0
    std: PositiveFloat = 1.0
    a: float = -2.0
    b: float = 2.0

    def check_arguments(self) -> None:
        _require_order(self.a, self.b)
        if not self.a - 2 * self.std <= self.mean <= self.b + 2 * self.std or not math.isfinite(self.mean):
            message = f"has its mean, {self.mean}, far outside the bounds {self.a} and {self.b}"
            low, high = self.mean - 2 * self.std, self.mean + 2 * self.std
            help = f"the bounds are absolute; for two deviations, write a = {low:g}, b = {high:g}"
            raise Fault("bad-value", message, help, "mean")


@INITIALIZERS.add
class constant(Initializer):
    """One value everywhere."""

    val: float


@INITIALIZERS.add
class ones(Initializer):
    """All ones."""


@INITIALIZERS.add
class zeros(Initializer):
    """All zeros."""


@INITIALIZERS.add
class eye(Initializer):
    """The identity matrix."""

    ranks = range(2, 3)


@INITIALIZERS.add
class dirac(Initializer):
    """A convolution kernel that passes its input through."""

    ranks = range(3, 6)
    groups: Positive = 1

    def check_weight(self, path: str, shape: Shape) -> None:
        super().check_weight(path, shape)
        if usual(shape[0]) % self.groups:
            message = f"has {self.groups} groups, which do not divide the {shape[0]} filters of {path}"
            raise Fault("not-divisible", message)


class _Gained(Initializer):
    ranks = range(2, 64)
    gain: NonNegativeFloat = 1.0


@INITIALIZERS.add
class xavier_uniform(_Gained):
    """Uniform, scaled by the fan-in and the fan-out (Glorot)."""


@INITIALIZERS.add
class xavier_normal(_Gained):
    """Normal, scaled by the fan-in and the fan-out (Glorot)."""


@INITIALIZERS.add
class orthogonal(_Gained):
    """A random orthogonal matrix."""


class _Kaiming(Initializer):
    """He's scaling, for either distribution.

    a: The negative slope of the `leaky_relu` that follows.
    """

    ranks = range(2, 64)
    a: float = 0
    mode: Literal["fan_in", "fan_out"] = "fan_in"
    nonlinearity: Literal[
        "linear", "conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d",
        "sigmoid", "tanh", "relu", "leaky_relu", "selu",
    ] = "leaky_relu"  # fmt: skip


@INITIALIZERS.add
class kaiming_uniform(_Kaiming):
    """Uniform, scaled to keep the signal's size through a rectifier (He)."""


@INITIALIZERS.add
class kaiming_normal(_Kaiming):
    """Normal, scaled to keep the signal's size through a rectifier (He)."""


@INITIALIZERS.add
class sparse(Initializer):
    """Normal, with this share of each column at zero."""

    ranks = range(2, 3)
    sparsity: Probability
    std: NonNegativeFloat = 0.01
