"""Chooses the rewrites. The choice follows from the Graph and the hardware, never from a timing."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, cast

import torch
from pydantic import TypeAdapter, ValidationError

from nnspec.builder.plugin_loss import PluginLoss
from nnspec.catalog.optimizers import Algorithm
from nnspec.diagnostics import RunError
from nnspec.graph import Family, Graph, Trait, Value
from nnspec.graph.dims import product, usual
from nnspec.lowering import convolutions, hardware, rewrites
from nnspec.lowering.kernels.products import LARGE_PRODUCT, through_onednn
from nnspec.lowering.layers import function_of
from nnspec.lowering.precision import halved_calls, mixed_precision
from nnspec.lowering.program import Changes, Program, first_input, has

REWRITES: dict[str, Callable[[Program], Changes]] = {
    rewrite.__name__: rewrite
    for rewrite in (
        rewrites.pool_first,
        convolutions.channels_last,
        mixed_precision,
        convolutions.fourier,
        convolutions.small_maps,
        convolutions.few_outputs,
        convolutions.few_inputs,
        convolutions.idle_bias,
        convolutions.late_bias,
        rewrites.halving,
        convolutions.narrow_norm,
        rewrites.word_dropout,
        rewrites.attention,
        rewrites.recurrence,
        rewrites.in_place,
    )
}
"""In the order in which they apply."""

_ON_ANY_DEVICE = ("pool_first", "in_place")
_FOR_WIDE_VECTORS = ("few_inputs", "halving", "narrow_norm")
"""Without AVX-512, PyTorch's own kernels fill the vectors well enough, and are quicker."""
_SHARE_FOR_GRAPHS = 1 / 8
_WORTH_HALVING = 100_000_000
"""Multiply-accumulates in a batch from which bf16 is clearly faster."""
_PATHS_SHOWN = 6


class Plan(NamedTuple):
    """It is stored with a run, so a new field needs a default that changes nothing."""

    device: str
    precision: str
    rewrites: Mapping[str, Sequence[str]]
    """The layers that each chosen rewrite changes, in training or else in evaluation."""
    slow_blas: bool = False
    """Whether fp32 products go through oneDNN."""
    traffic: float = 0
    """What a value costs on its way through a Fourier transform, in multiply-accumulates; 0 for none."""
    replayed: bool = False

    def products(self) -> AbstractContextManager[None]:
        """Surrounds the forward and backward passes."""
        return through_onednn() if self.slow_blas else nullcontext()

    def to_json(self) -> dict[str, Any]:
        return self._asdict()

    @staticmethod
    def from_json(data: Mapping[str, Any]) -> Plan:
        try:
            # Version 0.1.0 had the field `captured`, and listed what `slow_blas` says as a rewrite too.
            stored = TypeAdapter(Plan).validate_python({key: data[key] for key in data if key != "captured"})
        except (TypeError, ValidationError):
            raise RunError("the plan that is stored with this run is damaged") from None
        stored = stored._replace(rewrites={k: paths for k, paths in stored.rewrites.items() if k != "onednn"})
        if unknown := set(stored.rewrites) - set(REWRITES):
            raise RunError(f"this run used the rewrite {unknown.pop()}, which this nnspec does not have")
        return stored

    def __str__(self) -> str:
        lines = [f"plan for {self.device}, in {self.precision}:"]
        for name, paths in self.rewrites.items():
            more = f" and {len(paths) - _PATHS_SHOWN} more" if len(paths) > _PATHS_SHOWN else ""
            lines.append(f"  {REWRITES[name].__doc__} ({', '.join(paths[:_PATHS_SHOWN])}{more})")
        lines += ["  large fp32 products through oneDNN"] * self.slow_blas
        how = "as one CUDA graph" if self.device == "cuda" else "without autograd"
        lines += [f"  the forward pass, the loss and the backward pass replayed {how}"] * self.replayed
        return "\n".join(lines if lines[1:] else [*lines, "  the plain model"])


def plan(graph: Graph, device: torch.device, precision: str, fast: bool = True) -> Plan:
    outputs = graph.recipe.values or list(graph.outputs.values())
    tunes_cpu = fast and device.type == "cpu"
    plain = program_for(graph, outputs, True, Plan(device.type, precision, {}))
    if precision == "auto":
        pays = sum(map(plain.work, halved_calls(plain))) >= _WORTH_HALVING
        precision = "bf16" if tunes_cpu and pays and hardware.has_native_bf16(device) else "fp32"
    draft = Plan(
        device.type,
        precision,
        {},
        traffic=hardware.traffic(precision) if tunes_cpu else 0,
        replayed=fast and precision != "fp16" and _may_replay(plain) and _suits(device, plain),
    )
    allowed = {"mixed_precision", *(_fast_rewrites(device, precision) if fast else ())}
    chosen: dict[str, list[str]] = {}
    for training in (False, True):
        program = program_for(graph, outputs, training, draft)
        for name in filter(allowed.__contains__, REWRITES):
            program, paths = rewritten(program, name)
            chosen |= {name: paths} if paths else {}
    # A replay sends each small product back to MKL.
    gains = draft.replayed or _has_large_products(program)
    return draft._replace(
        rewrites={name: chosen[name] for name in REWRITES if name in chosen},
        slow_blas=tunes_cpu and gains and hardware.has_slow_blas(),
    )


def _has_large_products(program: Program) -> bool:
    work, count = 0, 0
    for call in program.calls:
        if has(call, Trait.MATMUL) and function_of(call) != "convolve":
            work += program.work(call)
            is_stepwise = call.layer.family == Family.RECURRENT
            count += usual(product(first_input(call).shape[1:-1])) if is_stepwise else 1
    return work > count * LARGE_PRODUCT


def _may_replay(program: Program) -> bool:
    """Whether a step is one pass of one process, with no code of the user's that might keep a state."""
    recipe = program.graph.recipe
    is_distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
    searches = any(cast(Algorithm, group.optimizer).needs_closure for group in recipe.groups)
    is_one_pass = recipe.train.accumulate == 1 and not (is_distributed or searches)
    has_own_layer = any(call.layer.family == Family.CUSTOM for call in program.calls)
    has_own_loss = any(isinstance(term.loss, PluginLoss) for term in recipe.losses)
    return is_one_pass and not (has_own_layer or has_own_loss or recipe.sparse)


def _suits(device: torch.device, program: Program) -> bool:
    """Whether the device can replay this program."""
    if device.type != "cuda" or not program.graph.recipe.train.cuda_graph:
        return device.type == "cpu"
    # Each seeding gives cuDNN's dropout between recurrent layers new memory, which a graph would not follow.
    drops = any(call.layer.family == Family.RECURRENT and has(call, Trait.RANDOM) for call in program.calls)
    # A graph keeps its memory during validation, and a step that large gains nothing from it.
    needed = 4 * sum(program.elements(value) for call in program.calls for value in call.outputs.values())
    fits = needed <= _SHARE_FOR_GRAPHS * hardware.gpu_memory(device)
    return fits and not drops


def program_for(graph: Graph, outputs: Sequence[Value], training: bool, chosen: Plan) -> Program:
    calls = tuple(graph.calls_for(outputs))
    return Program(graph, calls, tuple(outputs), training, chosen.device, chosen.precision, chosen.traffic)


def rewritten(program: Program, name: str) -> tuple[Program, list[str]]:
    changes = list(REWRITES[name](program))
    paths = list(dict.fromkeys(call.path for call, _ in changes))
    return program.replacing({id(call): new for call, new in changes}), paths


def _fast_rewrites(device: torch.device, precision: str) -> Iterable[str]:
    if device.type == "cpu":
        return REWRITES.keys() - (() if hardware.has_wide_vectors() else _FOR_WIDE_VECTORS)
    return [*_ON_ANY_DEVICE, *["channels_last"] * (precision != "fp32")]
