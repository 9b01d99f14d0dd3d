"""Dropping a whole residual branch."""

from __future__ import annotations

from typing import Literal

from nnspec.catalog.arguments import Probability
from nnspec.catalog.layers.base import LAYERS, require_float, traits_with
from nnspec.graph import Construct, Family, Layer, Result, Tensor, Trait


@LAYERS.add
class StochasticDepth(Layer):
    """In training, zeroes a branch with probability `p` and scales the rest: by sample, or by "batch".

    mode: Drop the branch for each sample (`row`), or for the whole batch.
    """

    family = Family.DROPOUT
    traits = traits_with(frozenset(), {Trait.RANDOM: lambda layer: layer.p > 0})
    shown = ("p",)

    p: Probability
    mode: Literal["row", "batch"] = "row"

    def apply(self, input: Tensor) -> Result:
        require_float(input)
        return Result(input)

    def constructor(self) -> Construct:
        return Construct(self.type, self.given)
