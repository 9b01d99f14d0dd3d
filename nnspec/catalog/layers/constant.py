"""Tensors that are given, not learned."""

from __future__ import annotations

from math import prod
from typing import Literal

from nnspec.catalog.arguments import Positive
from nnspec.catalog.layers.base import LAYERS
from nnspec.catalog.layers.operands import Shared
from nnspec.catalog.layers.parameter import Bare
from nnspec.diagnostics import Fault
from nnspec.graph import BATCH, Construct, Result


@LAYERS.add
class Constant(Bare):
    """A fixed tensor that every sample gets, such as a mask. With `persistent` it is in the `state_dict`.

    values: One number for all elements, or all of them as one flat list.
    counts: How often each of `values` is repeated.
    pattern: `range` counts up from `values`. `lower` keeps it on and below the diagonal, `upper` above.
        `sinusoid` is the table of a positional encoding.
    dtype: The type of its values.
    persistent: Store it in the `state_dict`.
    """

    values: int | float | list[int | float] = 0
    counts: list[Positive] | None = None
    pattern: Literal["range", "lower", "upper", "sinusoid"] | None = None
    dtype: Literal["float32", "int64", "bool"] = "float32"
    persistent: bool = False

    def apply(self) -> Result:
        listed = self.values if isinstance(self.values, list) else [self.values]
        if self.counts is not None and (listed is not self.values or len(self.counts) != len(listed)):
            raise Fault("bad-value", "needs one count for each of its values", key="counts")
        count = sum(self.counts) if self.counts else len(listed)
        if listed is self.values and count != prod(self.shape):
            message = f"has {count:,} values, but its shape holds {prod(self.shape):,}"
            raise Fault(
                "shape-mismatch", message, "give one number, or all of them in one flat list", "values"
            )
        if self.pattern not in (None, "range") and len(self.shape) < 2:
            raise Fault("rank-mismatch", f"needs two axes for the pattern {self.pattern}", key="shape")
        if self.dtype != "float32" and any(isinstance(value, float) for value in listed):
            raise Fault("dtype-mismatch", f"has a value that is no {self.dtype}", key="values")
        return Result(Shared((BATCH, *self.shape), self.dtype), buffers={"": self.stored})

    def constructor(self) -> Construct:
        own = ("shape", "leading_one", "persistent")
        arguments = {name: value for name, value in self.given.items() if name not in own}
        data = Construct("constant", {"shape": self.stored, **arguments})
        return Construct("nn.Buffer", {"data": data, "persistent": self.persistent})
