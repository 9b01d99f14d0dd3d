"""Distances and similarities between two inputs."""

from __future__ import annotations

from nnspec.catalog.arguments import NonNegativeFloat
from nnspec.catalog.layers.base import (
    LAYERS,
    TorchLayer,
    axis_index,
    batch_axis_warnings,
    require_float,
    require_least_rank,
)
from nnspec.diagnostics import Fault
from nnspec.graph import Dim, Family, Result, Tensor, Trait
from nnspec.graph.dims import same, show_size


def _joined(x1: Tensor, x2: Tensor) -> Tensor:
    """As PyTorch broadcasts them: from the last axis."""
    rank = max(x1.rank, x2.rank)
    sizes: list[Dim] = []
    for a, b in zip(*((1,) * (rank - x.rank) + x.shape for x in (x1, x2)), strict=True):
        if a != 1 and b != 1 and not same(a, b):
            message = f"receives {x1} and {x2}, which differ: {show_size(a)} against {show_size(b)}"
            raise Fault("shape-mismatch", message)
        sizes.append(b if a == 1 else a)
    return Tensor(tuple(sizes), x1.dtype if x1.is_float else x2.dtype)


def _pairing_warnings(x1: Tensor, x2: Tensor) -> list[Fault]:
    if x1.rank == x2.rank:
        return []
    message = f"receives {x1} and {x2}, and so pairs each sample with every other of its batch"
    return [Fault("mixes-samples", message, "give both the same rank, with Unsqueeze")]


@LAYERS.add
class CosineSimilarity(TorchLayer):
    """The cosine of the angle between two inputs along an axis."""

    family = Family.MATH
    traits = frozenset({Trait.KEEPS_INPUT})
    shown = ("dim",)

    dim: int = 1
    eps: NonNegativeFloat = 1e-8

    def apply(self, x1: Tensor, x2: Tensor) -> Result:
        both = _joined(x1, x2)
        require_float(both)
        index = axis_index(both, self.dim)
        output = Tensor(both.shape[:index] + both.shape[index + 1 :], both.dtype)
        return Result(
            output,
            saved=2 * both.elements + 4 * output.elements,
            reads=index if x1.rank == both.rank else None,
            warnings=batch_axis_warnings(index) or _pairing_warnings(x1, x2),
        )


@LAYERS.add
class PairwiseDistance(TorchLayer):
    """The p-norm of the difference of two inputs along the last axis.

    p: The p of the p-norm.
    eps: A small number added to each difference.
    """

    family = Family.MATH
    traits = frozenset({Trait.KEEPS_OUTPUT, Trait.NON_NEGATIVE})
    shown = ("p",)

    p: float = 2.0
    eps: float = 1e-6
    keepdim: bool = False

    def apply(self, x1: Tensor, x2: Tensor) -> Result:
        both = _joined(x1, x2)
        if "bool" in (x1.dtype, x2.dtype):
            require_float(x1 if x1.dtype == "bool" else x2)
        require_least_rank(both, "N, features")
        output = Tensor(both.shape[:-1] + (1,) * self.keepdim, "float32")
        return Result(output, saved=both.elements, reads=x1.rank - 1, warnings=_pairing_warnings(x1, x2))
