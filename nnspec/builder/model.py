"""Graph to nn.Module."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import psutil
import torch
from torch import nn

from nnspec.analysis.memory import show_bytes, weight_bytes
from nnspec.builder.execution import execute
from nnspec.builder.plugin_signature import describe_failure
from nnspec.builder.weights import load_pretrained
from nnspec.catalog.losses import LOSSES
from nnspec.diagnostics import NnspecError
from nnspec.emitter import construct, emit, emit_flat
from nnspec.emitter.source import plugins_behind
from nnspec.emitter.support import complete
from nnspec.graph import Call, Construct, Graph, Value
from nnspec.graph.layer import NOTHING


def build(graph: Graph, seed: int | None = None) -> nn.Module:
    """The plain model. A seed fixes its weights, and leaves the caller's random numbers as they were."""
    if torch.get_default_device().type == "cpu":
        require_memory(weight_bytes(graph), f"the {graph.parameter_count:,} parameters of {graph.name} need")
    emitted = emit(graph)
    with seeded(seed), explained(f"{graph.name} cannot be built"):
        model: nn.Module = getattr(execute(emitted.source, emitted.plugins), emitted.class_name)()
    load_pretrained(graph, model)
    return model


def require_memory(needed: int, subject: str, advice: str = "`nnspec summary` shows where it goes") -> None:
    available = psutil.virtual_memory().available
    if needed > available:
        raise NnspecError(
            f"{subject} {show_bytes(needed)} of memory, but {show_bytes(available)} is free; {advice}"
        )


@contextmanager
def explained(what: str) -> Iterator[None]:
    """For what PyTorch refuses only when it runs, such as a number too large for float32."""
    try:
        yield
    except (RuntimeError, ArithmeticError, IndexError, ValueError) as error:
        raise NnspecError(f"{what}: {describe_failure(error)}") from error


@contextmanager
def seeded(seed: int | None) -> Iterator[None]:
    with torch.random.fork_rng(devices=[], enabled=seed is not None):
        if seed is not None:
            torch.default_generator.manual_seed(seed)
        yield


def bind(
    graph: Graph,
    model: nn.Module,
    calls: Sequence[Call],
    inputs: Sequence[Value],
    outputs: Sequence[Value],
    given: Mapping[str, Any] = NOTHING,
) -> Callable[..., tuple[torch.Tensor, ...]]:
    """A function from `inputs` to `outputs` that runs the calls on the model's own modules."""
    emitted = emit_flat(graph, calls, inputs, outputs, given)
    module = execute(emitted.source, {**emitted.plugins, **given})
    function: Callable[..., tuple[torch.Tensor, ...]] = module.bind(model)
    return function


def instantiate(constructor: Construct) -> Any:
    plugins = plugins_behind(LOSSES)
    return execute(complete([f"def make():\n    return {construct(constructor)}"]), plugins).make()
