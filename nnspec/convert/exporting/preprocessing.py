"""What a run learned from its data, in terms that need no nnspec to apply."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from nnspec.data import Codec
from nnspec.data.needs import needs_of
from nnspec.graph import Graph

_CARRIED = ("type", "columns", "classes", "levels", "fill", "tokenizer", "lowercase", "tokens", "white")
_DIGITS = 12


def describe(graph: Graph, learned: Mapping[str, Any]) -> dict[str, Any]:
    """The model takes each input as (x - mean) / std, and gives each target in those terms."""
    codec, needs = Codec(graph, learned), needs_of(graph)
    described: dict[str, dict[str, Any]] = {"inputs": {}, "targets": {}}
    for name, state in learned["fields"].items():
        if name in graph.inputs and name not in graph.forward_inputs:
            continue
        field = {key: state[key] for key in _CARRIED if _says_something(state.get(key))}
        if name in needs:
            field |= {"shape": list(needs[name].shape)}
            field |= _scaling(codec, name, needs[name].shape) if "mean" in state else {}
        if state["type"] == "image":
            declared = graph.recipe.data.fields.get(name) if graph.recipe.data else None
            field["fit"] = getattr(declared, "fit", "stretch")
        described["inputs" if name in graph.inputs else "targets"][name] = field
    # Training that starts from these weights has to hold out the samples that the run did.
    return {**described, **({"split_seed": learned["split_seed"]} if "split_seed" in learned else {})}


def _says_something(value: Any) -> bool:
    return any(item is not None for item in value) if isinstance(value, list) else value is not None


def _scaling(codec: Codec, name: str, shape: tuple[int, ...]) -> dict[str, Any]:
    """Shaped to broadcast over a sample, whichever axis has the channels or the features."""
    zeros = torch.zeros(1, *shape, dtype=torch.float64)
    mean = codec.to_units(name, zeros)[0]
    return {"mean": _compact(mean), "std": _compact(codec.to_units(name, zeros + 1)[0] - mean)}


def _compact(values: Tensor) -> Any:
    for axis in range(values.dim()):
        first = values.narrow(axis, 0, 1)
        values = first if (values == first).all() else values
    return _rounded(values.tolist())


def _rounded(value: Any) -> Any:
    return [_rounded(item) for item in value] if isinstance(value, list) else float(f"{value:.{_DIGITS}g}")
