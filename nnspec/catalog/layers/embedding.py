"""Tables of learned vectors, looked up by id."""

from __future__ import annotations

from typing import ClassVar, Literal

from nnspec.catalog.arguments import Positive
from nnspec.catalog.layers.base import LAYERS, TorchLayer, call, require_float, require_rank
from nnspec.diagnostics import Fault
from nnspec.graph import Family, Result, Site, Tensor, Trait, Weight
from nnspec.graph.dims import same_shape


class Lookup(TorchLayer):
    family = Family.EMBEDDING
    traits = frozenset({Trait.LOOKS_UP, Trait.KEEPS_INPUT})
    shown: ClassVar[tuple[str, ...]] = ("num_embeddings", "embedding_dim")

    num_embeddings: Positive
    embedding_dim: Positive
    padding_idx: int | None = None
    max_norm: float | None = None
    norm_type: float = 2.0
    scale_grad_by_freq: bool = False
    sparse: bool = False

    def look_up(self, ids: Tensor, axes: int) -> Result:
        """The result keeps the first `axes` axes of the ids."""
        if ids.dtype != "int64":
            help = 'declare the input as { shape = [...], dtype = "int64" }'
            raise Fault("dtype-mismatch", f"needs integer ids, but receives {ids.dtype}", help)
        rows, padding = self.num_embeddings, self.padding_idx
        if padding is not None and not -rows <= padding < rows:
            message = f"has padding_idx = {padding}, but only {rows} embeddings"
            raise Fault("bad-value", message, f"ids run from 0 to {rows - 1}", "padding_idx")
        if self.sparse and self.scale_grad_by_freq:
            message = "cannot scale a sparse gradient by frequency"
            raise Fault("bad-value", message, "remove sparse or scale_grad_by_freq", "scale_grad_by_freq")
        zero_row = None if padding is None else padding % rows
        return Result(
            Tensor((*ids.shape[:axes], self.embedding_dim), features=axes),
            weights={"weight": Weight((rows, self.embedding_dim), zero_row=zero_row, sparse=self.sparse)},
        )


@LAYERS.add
class Embedding(Lookup):
    """Replaces each id by a learned vector."""

    def apply(self, input: Tensor) -> Result:
        return self.look_up(input, input.rank)


@LAYERS.add
class EmbeddingBag(Lookup):
    """Reduces the learned vectors of each sample's ids to one.

    mode: How a sample's vectors are combined.
    padding_idx: An id that is left out of its bag.
    """

    shown = (*Lookup.shown, "mode")

    mode: Literal["sum", "mean", "max"] = "mean"
    include_last_offset: bool = False

    def apply(self, input: Tensor, per_sample_weights: Tensor | None = None) -> Result:
        result = self.look_up(input, 1)
        require_rank(input, "N, L", help="each sample is one bag of ids; fill short ones with padding_idx")
        for key in ("sparse", "scale_grad_by_freq"):
            if self.mode == "max" and getattr(self, key):
                raise Fault("bad-value", f'cannot have {key} with mode = "max"', f"remove {key}", key)
        if per_sample_weights is not None:
            require_float(per_sample_weights)
            if self.mode != "sum":
                raise Fault("bad-value", "weights its ids only in a sum", 'set mode = "sum"', "mode")
            if not same_shape(input.shape, per_sample_weights.shape):
                message = f"receives ids {input}, but weights {per_sample_weights}"
                raise Fault("shape-mismatch", message, "give one weight for each id")
        return result

    def code(self, site: Site) -> str | list[str]:
        weights = site.inputs.get("per_sample_weights")
        keywords = [f"per_sample_weights={weights}"] if weights else []
        return call(site, site.module, site.inputs["input"], *keywords)
