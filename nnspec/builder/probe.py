"""Passes one random batch forward and back, to see how the init's signal fares."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from nnspec.analysis.memory import training_memory
from nnspec.analysis.summary import table_lines
from nnspec.builder.model import bind, explained, require_memory, seeded
from nnspec.graph import Graph, Trait, Value
from nnspec.graph.dims import BATCH_NAME, evaluate

_BATCH, _BATCH_OF_A_SMALL_MODEL = 2, 16
"""In a narrow layer, two samples can leave every unit dead by chance."""
_SMALL_BYTES = 10**7
_VANISHED, _EXPLODED = 1e-4, 1e4
"""Against the unit scale of the input, and of the gradient that is fed in at the output."""


class Signal(NamedTuple):
    """The root mean square of a layer's result, and of the gradient that reaches it."""

    path: str
    activation: float
    gradient: float | None


class Probe(NamedTuple):
    signals: list[Signal]
    findings: list[str]

    def to_json(self) -> dict[str, Any]:
        def finite(value: Any) -> Any:
            return None if isinstance(value, float) and not math.isfinite(value) else value

        signals = [{key: finite(value) for key, value in signal._asdict().items()} for signal in self.signals]
        return {"signal": signals, "findings": self.findings}

    def __repr__(self) -> str:
        shown = self.signals[:: math.ceil(len(self.signals) / 12) or 1]
        shown += [signal for signal in self.signals[-1:] if signal not in shown]
        rows = [
            [s.path, f"{s.activation:.2g}", "" if s.gradient is None else f"{s.gradient:.2g}"] for s in shown
        ]
        table = table_lines([["signal at init (RMS)", "activation", "gradient"], *rows], numbers_from=1)
        verdict = [f"warning: {finding}" for finding in self.findings]
        return "\n".join([*table, "", *(verdict or ["A batch went forward and back, and the signal holds."])])


def probe(graph: Graph, model: nn.Module) -> Probe:
    """Changes the model's running statistics, so it is for a model that is thrown away."""
    memory = training_memory(graph, _BATCH)
    batch = _BATCH_OF_A_SMALL_MODEL if memory.total < _SMALL_BYTES else _BATCH
    require_memory(memory.gradients + memory.activations, f"one batch through {graph.name} needs")
    results = list(dict.fromkeys([*graph.outputs.values(), *graph.recipe.values]))
    calls = graph.calls_for(results)
    weighted = {parameter.module for parameter in graph.parameters.values()}
    watched = [c for c in calls if c.owner in weighted and c.inputs and c.output.tensor.is_float]
    forward = bind(graph, model, calls, list(graph.inputs.values()), [*results, *(c.output for c in watched)])
    with seeded(0), explained(f"{graph.name} fails on a random batch"):
        tensors = forward(*(example(graph, value, {BATCH_NAME: batch}) for value in graph.inputs.values()))
        ends, inner = [t for t in tensors[: len(results)] if t.requires_grad], tensors[len(results) :]
        for tensor in inner:
            if tensor.requires_grad:
                tensor.retain_grad()
        if ends:
            torch.autograd.backward(ends, [torch.randn_like(end) for end in ends])
    signals = [
        Signal(call.path, _rms(tensor), None if tensor.grad is None else _rms(tensor.grad))
        for call, tensor in zip(watched, inner, strict=True)
    ]
    return Probe(signals, _findings(signals, inner, sum(end.numel() for end in ends)))


def _findings(signals: list[Signal], tensors: Sequence[Tensor], elements_fed: int) -> list[str]:
    # A gradient is spread over all the elements of a layer, so layers compare by its whole length.
    lengths = [
        (signal.path, signal.gradient * math.sqrt(tensor.numel() / max(1, elements_fed)))
        for signal, tensor in zip(signals, tensors, strict=True)
        if signal.gradient is not None
    ]
    findings = [
        _first_outlier("activations", [(signal.path, signal.activation) for signal in signals]),
        _first_outlier("gradients", lengths[::-1]),
    ]
    return [finding for finding in findings if finding]


def example(graph: Graph, value: Value, sizes: Mapping[str, int]) -> Tensor:
    """A random input that the model takes. An axis that `sizes` lacks has its usual size."""
    shape = [evaluate(size, sizes) for size in value.shape]
    if value.tensor.is_float:
        return torch.randn(shape)
    if value.tensor.dtype == "bool":
        return torch.zeros(shape, dtype=torch.bool)
    tables = [call.layer for call in graph.calls if Trait.LOOKS_UP in call.layer.traits]
    ids = min((getattr(table, "num_embeddings", 2) for table in tables), default=2)
    return torch.randint(min(1, ids - 1), ids, shape)


def _rms(tensor: Tensor) -> float:
    return float(tensor.detach().double().square().mean().sqrt())


def _first_outlier(what: str, scales: list[tuple[str, float]]) -> str | None:
    advice = "try a kaiming_normal init, norm layers or skip connections"
    for index, (path, scale) in enumerate(scales):
        if not scale <= _EXPLODED:
            return f"{what} explode from {path} on (scale {scale:.2g}); {advice}"
        # A branch that starts at zero on purpose is no fault, so the signal must stay lost.
        if scale < _VANISHED and all(later < _VANISHED for _, later in scales[index:]):
            return f"{what} vanish from {path} on (scale {scale:.2g}); {advice}"
    return None
