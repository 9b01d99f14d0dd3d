"""Activations that work along an axis."""

from __future__ import annotations

from typing import ClassVar

from nnspec.catalog.layers.base import (
    LAYERS,
    TorchLayer,
    axis_index,
    batch_axis_warnings,
    constant_warnings,
    require_float,
    require_rank,
    traits_with,
)
from nnspec.diagnostics import Fault
from nnspec.graph import Family, Result, Tensor, Trait
from nnspec.graph.dims import same, show_size

_PROBABILITIES = frozenset({Trait.SOFTMAX, Trait.UNIT_RANGE, Trait.NON_NEGATIVE, Trait.KEEPS_OUTPUT})
_ON_BATCH_AXIS = {Trait.MIXES_SAMPLES: lambda layer: layer.dim == 0}
_ONE_CLASS = "use Sigmoid for a single output, or check dim"


class AlongAxis(TorchLayer):
    """A softmax of some kind.

    dim: The axis whose values sum to one. Required past rank 2.
    """

    family = Family.ACTIVATION
    traits = traits_with(_PROBABILITIES, _ON_BATCH_AXIS)
    shown = ("dim",)

    dim: int | None = None

    def apply(self, input: Tensor) -> Result:
        require_float(input)
        if self.dim is None and input.rank != 2:
            raise self._needs_dim(input)
        index = 1 if self.dim is None else axis_index(input, self.dim)
        return Result(
            input,
            inferred={"dim": index} if self.dim is None else {},
            warnings=batch_axis_warnings(index) + constant_warnings(input.shape[index], _ONE_CLASS),
        )

    def _needs_dim(self, input: Tensor) -> Fault:
        if input.features is None:
            help = "add dim = -1 for the last axis, or dim = 1 for channels"
        else:
            dim = 1 if input.features == 1 else input.features - input.rank
            help = f"add dim = {dim}, the axis of its features"
        return Fault("missing-key", f"needs dim for {input}, where PyTorch would guess the axis", help)


@LAYERS.add
class Softmax(AlongAxis):
    """Turns scores into probabilities along an axis."""


@LAYERS.add
class Softmin(AlongAxis):
    """The softmax of the negated scores."""


@LAYERS.add
class LogSoftmax(AlongAxis):
    """Turns scores into log-probabilities along an axis."""

    traits = traits_with(frozenset({Trait.LOG_SOFTMAX, Trait.KEEPS_OUTPUT}), _ON_BATCH_AXIS)


@LAYERS.add
class Softmax2d(TorchLayer):
    """A softmax over the channels at each pixel."""

    family = Family.ACTIVATION
    traits = _PROBABILITIES
    dim: ClassVar[int] = 1

    def apply(self, input: Tensor) -> Result:
        require_float(input)
        require_rank(input, "N, C, H, W", help="use Softmax with a dim")
        return Result(input, reads=1, warnings=constant_warnings(input.shape[1], _ONE_CLASS))


@LAYERS.add
class GLU(TorchLayer):
    """Halves an axis, and gates the first half by the sigmoid of the second."""

    family = Family.ACTIVATION
    traits = frozenset({Trait.KEEPS_INPUT})
    shown = ("dim",)

    dim: int = -1

    def apply(self, input: Tensor) -> Result:
        require_float(input)
        index = axis_index(input, self.dim)
        shape = list(input.shape)
        if not same(shape[index] % 2, 0):
            message = f"halves axis {index} of {input}, but 2 does not divide {show_size(shape[index])}"
            raise Fault("not-divisible", message, "give that axis an even size, or choose another dim")
        shape[index] //= 2
        return Result(input.resized(shape), reads=index)
