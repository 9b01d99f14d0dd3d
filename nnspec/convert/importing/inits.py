"""`[[init]]` rules for a module whose constructor has set its weights, read from how they are spread."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import nn

from nnspec.builder.model import build
from nnspec.graph import Graph, Parameter

_FEWEST_VALUES = 8
"""Fewer than this say nothing about their spread."""
_LARGEST_DEFAULT = 1
"""PyTorch's uniform defaults stay within this, so even a lone value past it was chosen."""
_FARTHEST_DRAW = 7
"""In deviations. A value beyond it belongs to a pattern, such as an identity matrix."""
_ROUNDING = 0.03
"""The share by which a rule's deviation may be off, being a round number."""


class _Spread(NamedTuple):
    shape: torch.Size
    mean: float
    std: float
    peak: float

    @classmethod
    def of(cls, weight: torch.Tensor) -> _Spread:
        values = weight.detach().float()
        std, mean = torch.std_mean(values, correction=0)
        return cls(weight.shape, float(mean), float(std), float(values.abs().max()))

    def is_like(self, mean: float, std: float) -> bool:
        """Whether values with this mean and deviation could be the same draw."""
        count = self.shape.numel()
        reach = max(_LARGEST_DEFAULT, abs(mean) + _FARTHEST_DRAW * std) * (1 + _ROUNDING)
        if count < _FEWEST_VALUES and self.peak > reach:
            return False
        if count == 1:
            return (self.mean == 0) == (mean == std == 0)
        if not (self.std and std):
            return self.std == std and math.isclose(self.mean, mean, rel_tol=1e-5)
        chance = 7 / math.sqrt(count)  # Five standard errors of a difference between two draws.
        is_near = abs(math.log(self.std / std)) < chance + _ROUNDING and abs(self.mean - mean) < chance * std
        return is_near or count < _FEWEST_VALUES


def init_rules(module: nn.Module, graph: Graph) -> list[dict[str, Any]] | None:
    """Empty where PyTorch's defaults do. None where no rules give such weights, as after training."""
    weights = module.state_dict()
    # A parametrized weight's last key holds the values that were drawn. A tied one has no key.
    keys = {each.path: key for each in graph.parameters.values() for key in each.stored if "." in each.path}
    own = [graph.parameters[path] for path, key in keys.items() if not weights[key].is_meta]
    spreads = {each.path: _Spread.of(weights[keys[each.path]]) for each in own}
    usual = build(graph, seed=0).state_dict() if own else {}
    # A bare parameter has an `init` of its own.
    defaults = {each.path: _Spread.of(usual[keys[each.path]]) for each in own if each.path != each.module}
    unexplained = {path for path, each in defaults.items() if not spreads[path].is_like(each.mean, each.std)}
    rules: dict[str, dict[str, Any]] = {}
    for (match, name), paths in _groups(own, graph).items():
        if unexplained.intersection(paths) and (initializer := _initializer([spreads[p] for p in paths])):
            rules.setdefault(match, {"match": match})[name] = initializer
            unexplained.difference_update(paths)
    return None if unexplained else list(rules.values())


def _groups(parameters: Sequence[Parameter], graph: Graph) -> dict[tuple[str, str], list[str]]:
    """The weights that a rule's `match` and key would reach: by their layers' type, then by their name."""
    by_type: dict[tuple[str, str], list[str]] = {}
    by_name: dict[tuple[str, str], list[str]] = {}
    for each in parameters:
        *outer, layer, name = each.path.split(".")
        kind = each.weight.acts_as or (each.weight.holder or graph.modules[each.module].type, name)
        by_type.setdefault(kind, []).append(each.path)
        by_name.setdefault((f"{'*.' if outer else ''}{layer}.{name}", name), []).append(each.path)
    return by_type | by_name


def _initializer(spreads: Sequence[_Spread]) -> Any:
    largest = max(spreads, key=lambda spread: spread.shape.numel())
    for table in _likely(largest, min(len(spread.shape) for spread in spreads)):
        if all(spread.is_like(*_moments(table, spread.shape)) for spread in spreads):
            return table if len(table) > 1 else table["type"]
    return None


def _likely(spread: _Spread, rank: int) -> Iterator[dict[str, Any]]:
    """People write round numbers, so one digit tells a constructor's choice from what training has left."""
    if not spread.std:
        yield {"type": "constant", "val": float(f"{spread.mean:.6g}")} if spread.mean else {"type": "zeros"}
        return
    if spread.shape.numel() < _FEWEST_VALUES or spread.peak > _FARTHEST_DRAW * spread.std:
        return
    # A uniform draw ends at 1.73 deviations.
    form = "uniform" if spread.peak < 2 * spread.std else "normal"
    bound, std = float(f"{spread.peak:.1g}"), float(f"{spread.std:.1g}")
    fixed = {"type": form, "a": -bound, "b": bound} if form == "uniform" else {"type": form, "std": std}
    by_fan: list[dict[str, Any]] = [
        {"type": f"kaiming_{form}"},
        {"type": f"kaiming_{form}", "mode": "fan_out"},
        {"type": f"kaiming_{form}", "nonlinearity": "linear"},
        {"type": f"xavier_{form}"},
    ]
    yield from sorted(
        [*(by_fan if rank > 1 else ()), fixed],
        key=lambda table: abs(_moments(table, spread.shape)[1] - spread.std),
    )


def _moments(table: Mapping[str, Any], shape: torch.Size) -> tuple[float, float]:
    """The mean and the deviation of what an initializer draws."""
    kind = table["type"]
    if not kind.startswith(("kaiming", "xavier")):
        return table.get("val", 0), table.get("std", table.get("b", 0) / math.sqrt(3))
    fan_in, fan_out = shape.numel() / shape[0], shape.numel() / shape[1]
    if kind.startswith("xavier"):
        return 0, math.sqrt(2 / (fan_in + fan_out))
    return 0, math.sqrt((1 if "nonlinearity" in table else 2) / (fan_out if "mode" in table else fan_in))
