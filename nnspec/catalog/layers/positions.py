"""Layers that tell the steps of a sequence where they stand."""

from __future__ import annotations

from nnspec.catalog.arguments import Positive, PositiveFloat
from nnspec.catalog.layers.base import LAYERS, require_float, require_least_rank, require_rank
from nnspec.catalog.layers.masks import check_padding
from nnspec.catalog.layers.operands import sample_axis
from nnspec.diagnostics import Fault
from nnspec.graph import Construct, Family, Layer, Result, Site, Sym, Tensor, Weight
from nnspec.graph.dims import same, show_size


@LAYERS.add
class PositionalEncoding(Layer):
    """Adds each step's position to [N, T, C], as sines and cosines or `learned`. Padding is not counted."""

    family = Family.EMBEDDING
    shown = ("learned", "max_len")

    learned: bool = False
    max_len: Positive | None = None
    d_model: Positive | None = None

    def apply(self, input: Tensor, key_padding_mask: Tensor | None = None) -> Result:
        require_float(input)
        require_rank(input, "N, T, C")
        batch, steps, width = input.shape
        check_padding(key_padding_mask, batch, steps)
        if self.max_len and steps > self.max_len:
            message = f"has max_len = {self.max_len}, but receives {show_size(steps)} steps"
            raise Fault("too-small", message, "max_len is the longest sequence that it takes", "max_len")
        output = Tensor(input.shape, input.dtype, features=2)
        if not self.learned:
            return Result(output, inferred={"d_model": width} if self.d_model else {}, reads=2)
        if not self.max_len and isinstance(steps, Sym):
            help = f"add the longest sequence that it should take, such as max_len = {steps.usual}"
            raise Fault("missing-key", f"needs max_len, since its {steps} steps vary at run time", help)
        rows = self.max_len or steps
        inferred = {"max_len": rows, "d_model": width}
        return Result(output, inferred=inferred, weights={"weight": Weight((rows, width))}, reads=2)

    def constructor(self) -> Construct:
        if self.learned:
            return Construct("LearnedPositions", {"max_len": self.max_len, "d_model": self.d_model})
        return Construct("SinusoidalPositions")

    def code(self, site: Site) -> str:
        return f"{site.module}({', '.join(site.inputs[port] for port in sorted(site.inputs))})"


@LAYERS.add
class Rotary(Layer):
    """Turns pairs of features by angles that grow along `dim`. Pairs are the two halves, or `interleaved`.

    dim: The axis of the steps.
    """

    family = Family.EMBEDDING
    shown = ("base",)

    base: PositiveFloat = 10000.0
    interleaved: bool = False
    dim: int = -2

    def apply(self, input: Tensor) -> Result:
        require_float(input)
        require_least_rank(input, "N, T, C")
        if sample_axis(self.dim, input.rank) == input.rank - 1:
            help = "dim is the axis of the steps, and the last axis holds the features"
            raise Fault("bad-value", f"has dim = {self.dim}, the last axis of {input}", help, "dim")
        if not same(input.shape[-1] % 2, 0):
            message = f"turns features in pairs, but receives {show_size(input.shape[-1])}"
            raise Fault("not-divisible", message, "give each head an even width")
        return Result(input.resized(input.shape), reads=input.rank - 1)

    def constructor(self) -> Construct:
        return Construct(self.type, self.given)
