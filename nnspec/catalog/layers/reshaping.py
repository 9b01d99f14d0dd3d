"""Operations that rearrange, repeat or pad one tensor."""

from __future__ import annotations

from typing import Annotated, Literal

from annotated_types import Ge

from nnspec.catalog.arguments import Positive, RunTime
from nnspec.catalog.layers.base import LAYERS, call
from nnspec.catalog.layers.operands import (
    listed,
    method,
    sample_axes,
    sample_axis,
    with_axes,
    with_new_axis,
    with_size,
    without_axes,
)
from nnspec.catalog.layers.padding import padded
from nnspec.diagnostics import Fault, Fix
from nnspec.graph import BATCH, Dim, Family, Layer, Result, Shape, Site, Tensor, Trait
from nnspec.graph.dims import product, same, show_shape, show_size

Sizes = list[Annotated[int, Ge(-1)] | RunTime]


class Rearrangement(Layer):
    family = Family.SHAPE
    traits = frozenset({Trait.REARRANGES})


class View(Rearrangement):
    traits = frozenset({Trait.REARRANGES, Trait.VIEW})


@LAYERS.add
class Reshape(View):
    """Gives each sample another shape. With `fold`, the batch axis takes up the difference in size.

    shape: The new sizes of one sample. One of them may be -1.
    """

    shown = ("shape",)

    shape: Sizes
    fold: bool = False

    def apply(self, input: Tensor) -> Result:
        shape = self.resolved(input)
        features = None
        # Features stay known where the axes from them to the end, or from the start to them, are kept.
        if (axis := input.features) is not None:
            if input.shape[axis:] == shape[axis - input.rank :]:
                features = len(shape) - input.rank + axis
            elif input.shape[: axis + 1] == shape[: axis + 1]:
                features = axis
        kind = Tensor if self.fold else type(input)
        return Result(kind(shape, input.dtype, features))

    def resolved(self, input: Tensor) -> Shape:
        stated = f"shape = {show_shape(self.shape)}"
        if self.shape.count(-1) > 1 or any(size != -1 and size < 1 for size in self.shape):
            help = "sizes are positive, one of them may be -1, and the batch is left out"
            raise Fault("bad-value", f"has {stated}", help, "shape")
        batch = BATCH if self.fold else input.shape[0]
        held, asked = input.elements // batch, product(size for size in self.shape if size != -1)
        found = f"receives {input}, which holds {show_size(held)} values a sample"
        if -1 not in self.shape and not (self.fold and input.shape[0] == BATCH) and same(held, asked):
            return (batch, *self.shape)
        if -1 not in self.shape and not self.fold:
            message = f"{found}, but {stated} holds {show_size(asked)}"
            raise Fault(
                "shape-mismatch", message, "the shape leaves out the batch; one size may be -1", "shape"
            )
        if not same(held % asked, 0):
            message = f"{found}, but {stated} needs a multiple of {show_size(asked)}"
            raise Fault("not-divisible", message, key="shape")
        if -1 in self.shape:
            return (batch, *(held // asked if size == -1 else size for size in self.shape))
        return (batch * (held // asked), *self.shape)

    def code(self, site: Site) -> str:
        if self.fold:
            return method(site, "reshape", -1, *self.resolved(site.tensors["input"])[1:])
        x = site.inputs["input"]
        return call(site, f"{x}.reshape", f"{x}.shape[0]", *map(site.literal, self.shape))


@LAYERS.add
class Permute(View):
    """Puts the axes in another order. The batch stays first: [0, 2, 3, 1].

    dims: For each axis of the result, the axis of the input that it is.
    """

    traits = View.traits | {Trait.PERMUTES}
    shown = ("dims",)

    dims: list[int]

    def apply(self, input: Tensor) -> Result:
        stated = f"has dims = {self.dims}"
        if sorted(self.dims) == list(range(1, input.rank)):
            meant = [0, *self.dims]
            message = f"{stated}, which leaves out the batch axis of {input}"
            raise Fault("rank-mismatch", message, f"write {meant}", "dims", Fix("set", meant))
        if len(self.dims) != input.rank:
            help = "list every axis, beginning with 0 for the batch"
            raise Fault("rank-mismatch", f"{stated}, but receives {input}", help, "dims")
        if self.dims[0] not in (0, -input.rank):
            help = "begin with 0: every layer takes the batch first, the sequence layers too"
            raise Fault("batch-axis", f"{stated}, which moves the batch axis", help, "dims")
        others = sample_axes(self.dims[1:], input.rank, "dims") if self.dims[1:] else []
        return Result(with_axes(input, [0, *others]))

    def code(self, site: Site) -> str:
        return method(site, "permute", *self.dims)


@LAYERS.add
class Transpose(View):
    """Swaps two axes."""

    traits = View.traits | {Trait.PERMUTES}
    shown = ("dim0", "dim1")

    dim0: int
    dim1: int

    def apply(self, input: Tensor) -> Result:
        first, second = sample_axis(self.dim0, input.rank, "dim0"), sample_axis(self.dim1, input.rank, "dim1")
        swapped = {first: second, second: first}
        return Result(with_axes(input, [swapped.get(axis, axis) for axis in range(input.rank)]))

    def code(self, site: Site) -> str:
        return method(site, "transpose", self.dim0, self.dim1)


@LAYERS.add
class Squeeze(View):
    """Removes axes of size 1."""

    shown = ("dim",)

    dim: int | list[int]

    def apply(self, input: Tensor) -> Result:
        axes = sample_axes(self.dim, input.rank)
        removed = [axis for axis in axes if same(input.shape[axis], 1)]
        help = "only an axis of size 1 is removed; Select or Mean removes a longer one"
        warnings = [
            Fault("no-effect", f"leaves axis {axis} of {input} as it is", help, "dim")
            for axis in axes
            if axis not in removed
        ]
        return Result(without_axes(input, removed), warnings=warnings[:1])

    def code(self, site: Site) -> str:
        return method(site, "squeeze", self.dim)


@LAYERS.add
class Unsqueeze(View):
    """Inserts an axis of size 1."""

    shown = ("dim",)

    dim: int

    def apply(self, input: Tensor) -> Result:
        return Result(with_new_axis(input, sample_axis(self.dim, input.rank + 1)))

    def code(self, site: Site) -> str:
        return method(site, "unsqueeze", self.dim)


@LAYERS.add
class Expand(View):
    """Stretches a sample's axes of size 1 to `size`, without copying. -1 keeps an axis as it is.

    size: The new sizes of one sample.
    """

    shown = ("size",)

    size: Sizes

    def apply(self, input: Tensor) -> Result:
        message = f"cannot expand {input} to size = {show_shape(self.size)}"
        if len(self.size) != input.rank - 1:
            raise Fault("rank-mismatch", message, "give a size for each axis but the batch", "size")
        shape = [input.shape[0]]
        for held, asked in zip(input.shape[1:], self.size, strict=True):
            if asked != -1 and not (asked > 0 if held == 1 else same(held, asked)):
                raise Fault("shape-mismatch", message, "only an axis of size 1 can grow", "size")
            shape.append(held if asked == -1 else asked)
        return Result(input.resized(shape))

    def code(self, site: Site) -> str:
        return method(site, "expand", -1, *self.size)


@LAYERS.add
class Tile(Rearrangement):
    """Repeats a sample whole along its last axes, as often as `dims` says for each.

    dims: The number of copies along each of the last axes.
    """

    shown = ("dims",)

    dims: list[Positive | RunTime]

    def apply(self, input: Tensor) -> Result:
        if len(self.dims) >= input.rank:
            message = f"has dims = {show_shape(self.dims)}, which reaches the batch axis of {input}"
            raise Fault("batch-axis", message, "give a count for each axis but the batch", "dims")
        counts: list[Dim] = [*[1] * (input.rank - len(self.dims)), *self.dims]
        return Result(input.resized([size * count for size, count in zip(input.shape, counts, strict=True)]))

    def code(self, site: Site) -> str:
        return method(site, "tile", self.dims)


@LAYERS.add
class RepeatInterleave(Rearrangement):
    """Repeats each element along an axis: 1, 2 becomes 1, 1, 2, 2."""

    shown = ("repeats", "dim")

    repeats: Positive | RunTime
    dim: int

    def apply(self, input: Tensor) -> Result:
        axis = sample_axis(self.dim, input.rank)
        return Result(with_size(input, axis, input.shape[axis] * self.repeats))

    def code(self, site: Site) -> str:
        return method(site, "repeat_interleave", self.repeats, dim=self.dim)


@LAYERS.add
class Roll(Rearrangement):
    """Shifts values along axes. What leaves at one end comes back at the other."""

    shown = ("shifts", "dims")

    shifts: int | list[int]
    dims: int | list[int]

    def apply(self, input: Tensor) -> Result:
        if len(sample_axes(self.dims, input.rank, "dims")) != len(listed(self.shifts)):
            message = f"has shifts = {self.shifts} for dims = {self.dims}"
            raise Fault("bad-value", message, "give one shift for each axis", "shifts")
        return Result(input)

    def code(self, site: Site) -> str:
        return method(site, "roll", self.shifts, dims=self.dims)


@LAYERS.add
class Flip(Rearrangement):
    """Reverses the order along axes."""

    shown = ("dims",)

    dims: int | list[int]

    def apply(self, input: Tensor) -> Result:
        sample_axes(self.dims, input.rank, "dims")
        return Result(input)

    def code(self, site: Site) -> str:
        return method(site, "flip", self.dims)


@LAYERS.add
class Pad(Layer):
    """Pads axes as `F.pad` does: before and after the last axis, then the one before it. Negative crops.

    pad: Before and after for each axis, from the last. A negative amount crops.
    mode: What the padding holds.
    value: The value of constant padding. By default, 0.
    """

    family = Family.RESIZE
    shown = ("pad", "mode")

    pad: list[int | RunTime]
    mode: Literal["constant", "reflect", "replicate", "circular"] = "constant"
    value: int | float | None = None

    def apply(self, input: Tensor) -> Result:
        stated = f"has pad = {show_shape(self.pad)}"
        count, odd = divmod(len(self.pad), 2)
        if odd:
            raise Fault("bad-value", stated, "give two numbers for each axis, before and after", "pad")
        if count >= input.rank:
            raise Fault("batch-axis", f"{stated}, which reaches the batch axis of {input}", key="pad")
        if self.mode != "constant":
            self.check_mode(input, count)
        return Result(padded(input, self.pad, self.mode))

    def check_mode(self, input: Tensor, count: int) -> None:
        if self.value:
            raise Fault(
                "bad-value", f"has a value, which {self.mode} mode does not use", "remove it", "value"
            )
        if not 1 <= count <= 3 or input.rank - count > 2:
            message = f"pads {count} axes of {input} in {self.mode} mode"
            help = "this mode pads one to three axes, and leaves at most the batch and the channels"
            raise Fault("rank-mismatch", message, help, "pad")
        if input.dtype == "bool" and self.mode != "circular":
            raise Fault("dtype-mismatch", f"cannot pad a mask in {self.mode} mode")

    def code(self, site: Site) -> str:
        options = {name: value for name, value in self.given.items() if name != "pad"}
        return call(site, "F.pad", site.inputs["input"], site.literal(self.pad), **options)
