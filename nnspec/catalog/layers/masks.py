"""Padding masks: making one, and checking those that layers are given."""

from __future__ import annotations

from nnspec.catalog.layers.base import LAYERS, call
from nnspec.diagnostics import Fault
from nnspec.graph import Dim, Family, Layer, Result, Site, Tensor
from nnspec.graph.dims import same_shape, show_shape


@LAYERS.add
class PaddingMask(Layer):
    """True at each step that is padding: an id, or all of a step's features, equal to `padding_idx`.

    padding_idx: The id or value that marks padding.
    """

    family = Family.MATH
    shown = ("padding_idx",)

    padding_idx: int | float = 0

    def apply(self, input: Tensor) -> Result:
        if input.rank < 2:
            raise Fault("rank-mismatch", f"expects [N, T] or [N, T, C], but receives {input}")
        return Result(Tensor(input.shape[:-1] if _has_features(input) else input.shape, "bool"))

    def code(self, site: Site) -> str:
        equal = f"{site.inputs['input']} == {site.literal(self.padding_idx)}"
        return call(site, f"({equal}).all", dim=-1) if _has_features(site.tensors["input"]) else equal


def _has_features(input: Tensor) -> bool:
    return input.is_float and input.rank > 2


def require_mask(mask: Tensor, port: str = "key_padding_mask") -> None:
    if mask.dtype != "bool":
        help = "make one with a PaddingMask layer, which is true at padding"
        raise Fault("dtype-mismatch", f"needs a bool {port}, but receives {mask.dtype}", help)


def check_padding(mask: Tensor | None, batch: Dim, steps: Dim, port: str = "key_padding_mask") -> None:
    if mask is None:
        return
    require_mask(mask, port)
    if not same_shape(mask.shape, (batch, steps)):
        code = "shape-mismatch" if mask.rank == 2 else "rank-mismatch"
        raise Fault(code, f"needs a {port} of {show_shape((batch, steps))}, but receives {mask}")
