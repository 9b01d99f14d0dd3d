"""Normalization over the batch, a sample, a group of channels or a neighbourhood."""

from __future__ import annotations

from typing import ClassVar

from nnspec.catalog.arguments import NonNegativeFloat, Positive, PositiveFloat, Positives
from nnspec.catalog.layers.base import (
    LAYERS,
    LAYOUTS,
    TorchLayer,
    channel_count,
    constant_warnings,
    require_divisible,
    require_float,
    require_least_rank,
    require_rank,
    require_spatial,
    traits_with,
    weight_and_bias,
)
from nnspec.catalog.layers.window import too_small
from nnspec.diagnostics import Fault
from nnspec.graph import Dim, Family, Result, Shape, Tensor, Trait, Weight
from nnspec.graph.dims import product

_KEEPS_INPUT = frozenset({Trait.KEEPS_INPUT})


class Norm(TorchLayer):
    family = Family.NORM
    traits = _KEEPS_INPUT

    def weights(self, shape: Shape, affine: bool) -> dict[str, Weight]:
        return weight_and_bias(shape, shape if getattr(self, "bias", False) else None) if affine else {}


class RunningNorm(Norm):
    """A norm with statistics for each channel, of which it may keep a running average."""

    spatial: ClassVar[int]

    num_features: Positive | None = None
    eps: PositiveFloat = 1e-5
    momentum: float | None = 0.1
    affine: bool = True
    track_running_stats: bool = True
    bias: bool = True

    def apply(self, input: Tensor) -> Result:
        require_float(input)
        self.require_axes(input)
        channels = input.shape[1]
        buffers = {"running_mean": (channels,), "running_var": (channels,), "num_batches_tracked": ()}
        return Result(
            input,
            inferred={"num_features": channels},
            weights=self.weights((channels,), self.affine),
            buffers=buffers if self.track_running_stats else {},
            saved=2 * self.statistics(input),
            reads=1,
        )

    def require_axes(self, input: Tensor) -> None:
        require_spatial(self, input, self.spatial)

    def statistics(self, input: Tensor) -> Dim:
        """The number of means that grow with the batch."""
        return 0


class BatchNorm(RunningNorm):
    traits = traits_with(
        _KEEPS_INPUT | {Trait.MIXES_SAMPLES, Trait.CENTRES},
        {Trait.RUNNING_STATS: lambda layer: layer.track_running_stats},
    )

    def require_axes(self, input: Tensor) -> None:
        if input.rank == 2:
            require_rank(input, LAYOUTS[self.spatial], help="use BatchNorm1d")
        super().require_axes(input)


class InstanceNorm(RunningNorm):
    traits = traits_with(_KEEPS_INPUT, {Trait.RUNNING_STATS: lambda layer: layer.track_running_stats})

    eps: NonNegativeFloat = 1e-5
    affine: bool = False
    track_running_stats: bool = False

    def require_axes(self, input: Tensor) -> None:
        super().require_axes(input)
        if product(input.shape[2:]) < 2:
            raise too_small(input, "a variance of each channel", "use GroupNorm")

    def statistics(self, input: Tensor) -> Dim:
        return channel_count(input)


@LAYERS.add
class BatchNorm1d(BatchNorm):
    """Normalizes each channel of [N, C] or [N, C, L] over the batch."""

    def require_axes(self, input: Tensor) -> None:
        require_spatial(self, input, 0, 1)


@LAYERS.add
class BatchNorm2d(BatchNorm):
    """Normalizes each channel of an image over the batch."""

    spatial = 2


@LAYERS.add
class BatchNorm3d(BatchNorm):
    """Normalizes each channel of a volume over the batch."""

    spatial = 3


@LAYERS.add
class SyncBatchNorm(BatchNorm):
    """BatchNorm of any rank, whose batch spans all devices."""

    def require_axes(self, input: Tensor) -> None:
        require_least_rank(input, LAYOUTS[0])


@LAYERS.add
class InstanceNorm1d(InstanceNorm):
    """Normalizes each channel of a sequence by itself."""

    spatial = 1


@LAYERS.add
class InstanceNorm2d(InstanceNorm):
    """Normalizes each channel of an image by itself."""

    spatial = 2


@LAYERS.add
class InstanceNorm3d(InstanceNorm):
    """Normalizes each channel of a volume by itself."""

    spatial = 3


for _entry in (BatchNorm1d, BatchNorm2d, BatchNorm3d, InstanceNorm1d, InstanceNorm2d, InstanceNorm3d):
    LAYERS.alias(f"Lazy{_entry.__name__}", _entry)


@LAYERS.add
class GroupNorm(Norm):
    """Normalizes each group of channels within a sample."""

    shown = ("num_groups",)

    num_groups: Positive
    num_channels: Positive | None = None
    eps: NonNegativeFloat = 1e-5
    affine: bool = True
    bias: bool = True

    def apply(self, input: Tensor) -> Result:
        require_float(input)
        require_least_rank(input, LAYOUTS[0])
        channels = input.shape[1]
        require_divisible(channels, self.num_groups, "num_groups", "receives {} channels")
        return Result(
            input,
            inferred={"num_channels": channels},
            weights=self.weights((channels,), self.affine),
            saved=2 * input.shape[0] * self.num_groups,
            reads=1,
            warnings=constant_warnings(product(input.shape[1:]) // self.num_groups, "use fewer groups"),
        )


class TrailingNorm(Norm):
    """A norm over the last axes."""

    normalized_shape: Positives | None = None
    elementwise_affine: bool = True

    def apply(self, input: Tensor) -> Result:
        require_float(input)
        written = self.normalized_shape
        count = len(written) if isinstance(written, list) else 1
        if not 0 < count < input.rank:
            message = f"normalizes {count} axes of a sample, but receives {input}"
            help = "leave normalized_shape out to normalize the last axis"
            raise Fault(
                "rank-mismatch", message, *((help, "normalized_shape") if written is not None else ())
            )
        shape = input.shape[-count:]
        return self.finish(
            Result(
                input,
                inferred={"normalized_shape": list(shape) if isinstance(written, list) else shape[0]},
                weights=self.weights(shape, self.elementwise_affine),
                reads=input.rank - 1 if count == 1 else None,
            ),
            rows=product(input.shape[:-count]),
            width=product(shape),
        )

    def finish(self, result: Result, rows: Dim, width: Dim) -> Result:
        raise NotImplementedError


@LAYERS.add
class LayerNorm(TrailingNorm):
    """Normalizes each sample over its last axis, or over `normalized_shape`."""

    eps: NonNegativeFloat = 1e-5
    bias: bool = True

    def finish(self, result: Result, rows: Dim, width: Dim) -> Result:
        return result._replace(saved=2 * rows, warnings=constant_warnings(width, "remove it"))


@LAYERS.add
class RMSNorm(TrailingNorm):
    """Divides each sample by its root mean square over the last axis, or over `normalized_shape`."""

    eps: NonNegativeFloat | None = None

    def apply(self, x: Tensor) -> Result:  # PyTorch's name for this input
        return super().apply(x)

    def finish(self, result: Result, rows: Dim, width: Dim) -> Result:
        return result._replace(saved=rows + (rows * width if self.elementwise_affine else 0))


class ResponseNorm(Norm):
    """A norm over neighbouring channels.

    size: The number of neighbouring channels.
    alpha: The factor for their mean square.
    beta: The exponent of the divisor.
    k: The constant in the divisor.
    """

    shown = ("size",)

    size: Positive
    alpha: float = 1e-4
    beta: float = 0.75
    k: float = 1.0


@LAYERS.add
class LocalResponseNorm(ResponseNorm):
    """Divides each value by the energy of its neighbouring channels."""

    def apply(self, input: Tensor) -> Result:
        require_float(input)
        require_least_rank(input, LAYOUTS[1])
        border = input.shape[0] * (self.size - 1) * product(input.shape[2:])
        return Result(input, saved=3 * input.elements + border, reads=1)


@LAYERS.add
class CrossMapLRN2d(ResponseNorm):
    """An older form of LocalResponseNorm, for images."""

    traits = frozenset({Trait.KEEPS_INPUT, Trait.KEEPS_OUTPUT})

    def apply(self, input: Tensor) -> Result:
        require_float(input)
        require_spatial(self, input, 2)
        if self.size == 1:
            message = "has size = 1, for which PyTorch's backward pass fails"
            raise Fault("bad-value", message, "use LocalResponseNorm", "size")
        return Result(input, reads=1)
