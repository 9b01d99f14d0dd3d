"""Holds an imported spec to its original: the same keys, and the same numbers in both modes."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from nnspec.analysis.memory import weight_bytes
from nnspec.builder.model import build, require_memory, seeded
from nnspec.builder.plugin_signature import describe_failure
from nnspec.convert.importing.arguments import by_name, twin_of
from nnspec.convert.importing.inputs import Input
from nnspec.convert.importing.state import copied
from nnspec.convert.importing.steps import Step, refusal, tensors_in
from nnspec.diagnostics import SpecError
from nnspec.graph import Family, Graph, Trait
from nnspec.graph.dims import usual

BATCH_SIZE = 3
TOLERANCE = 1e-4
"""As a share of a tensor's largest value."""
_PROBED = 2048
_HELP = "the code may depend on the batch size, or do something that tracing cannot see; nothing was written"


class _Run(NamedTuple):
    outputs: list[torch.Tensor]
    probes: dict[str, list[torch.Tensor]]
    """Some values of each result of each layer with weights."""


def check(
    module: nn.Module, graph: Graph, inputs: Mapping[str, Input], steps: Sequence[Step], evaluated: list[int]
) -> float:
    """Gives the largest difference. The graph has the results of training; `evaluated` picks the others."""
    values = (*graph.inputs.values(), *(value for call in graph.calls for value in call.outputs.values()))
    largest = 4 * BATCH_SIZE * max(usual(value.tensor.elements) for value in values)
    require_memory(2 * weight_bytes(graph) + 4 * largest, "checking the import needs", "try a smaller input")
    with seeded(0), torch.no_grad(), warnings.catch_warnings(action="ignore"):
        original, built = copied(module, _on_cpu), build(graph)
        _require_same_keys(original, built)
        # An error early in a deep model can fade before the result, so the layers are compared too.
        names = Counter(layer for _, layer in original.named_modules(remove_duplicate=False))
        probed = {".".join(step.path): step for step in steps if step.path and step.batch_first}
        probed = {path: step for path, step in probed.items() if names[original.get_submodule(path)] == 1}
        sizes = (
            call.layer.given["num_embeddings"] for call in graph.calls if Trait.LOOKS_UP in call.layer.traits
        )
        ids = min(sizes, default=2)
        batch = [each.random(BATCH_SIZE, ids) for each in inputs.values()]
        comparison = _Comparison(original, built, probed, evaluated)
        for positive in (False, True):
            _randomize(original, positive)
            built.load_state_dict(original.state_dict())
            batch = [each.abs() / 5 if positive and each.is_floating_point() else each for each in batch]
            if (difference := comparison.largest(batch)) is not None:
                return difference
        raise refusal("the module gives no finite result on random data, so its spec could not be checked")


class _Comparison(NamedTuple):
    original: nn.Module
    built: nn.Module
    probed: Mapping[str, Step]
    evaluated: list[int]

    def largest(self, batch: list[torch.Tensor]) -> float | None:
        try:
            return self._both_modes(batch)
        except SpecError as failure:
            # Rounding errors can grow large in a deep model. With more digits only real differences stay.
            precise = [each.double() if each.is_floating_point() else each for each in batch]
            self.built.load_state_dict(self.original.state_dict())
            self.original.double(), self.built.double()
            try:
                return self._both_modes(precise)
            except SpecError:
                raise failure from None

    def _both_modes(self, batch: list[torch.Tensor]) -> float | None:
        differences = []
        for mode in ("evaluation", "training"):
            theirs = _run(self.original.train(mode == "training"), batch, self.probed, "the module")
            ours = _run(self.built.train(mode == "training"), batch, self.probed, "the imported spec")
            if not all(output.isfinite().any() for output in theirs.outputs):
                return None
            for path, (first, *_) in theirs.probes.items():
                if (
                    min((_difference(each, first) for each in ours.probes.get(path, ())), default=0)
                    > TOLERANCE
                ):
                    message = f"in {mode}, the spec first differs from the module at {path}"
                    raise refusal(message, self.probed[path].location, _HELP)
            outputs = (
                ours.outputs if mode == "training" else [ours.outputs[place] for place in self.evaluated]
            )
            differences += [_difference(*pair) for pair in zip(outputs, theirs.outputs, strict=False)]
            if len(outputs) != len(theirs.outputs) or max(differences) > TOLERANCE:
                raise refusal(f"in {mode}, the spec's result differs from the module's", help=_HELP)
        return max(differences)


def _difference(ours: torch.Tensor, theirs: torch.Tensor) -> float:
    if ours.shape != theirs.shape:
        return torch.inf
    ours, theirs = ours.double(), theirs.double()
    gaps = torch.where((ours == theirs) | theirs.isnan(), 0, (ours - theirs).abs().nan_to_num(torch.inf))
    return float(gaps.max() / theirs.nan_to_num(0, 0, 0).abs().max().clamp(min=1e-30))


def _run(model: nn.Module, batch: list[torch.Tensor], paths: Mapping[str, Step], subject: str) -> _Run:
    probes: dict[str, list[torch.Tensor]] = {}

    def probe(path: str, layer: nn.Module, args: Any, result: Any) -> None:
        values = tensors_in(result)[0].flatten()
        probes.setdefault(path, []).append(values[:: len(values) // _PROBED | 1].clone())

    layers = {path: model.get_submodule(path) for path in paths}
    # A module that does more than its layer in the spec gives another result than that layer.
    plain = (path for path, step in paths.items() if step.hint == path.rpartition(".")[2])
    hooks = [layers[path].register_forward_hook(partial(probe, path), prepend=True) for path in plain]
    try:
        with _SameNoise():
            return _Run(tensors_in(model(*(each.clone() for each in batch))), probes)
    except Exception as error:
        raise refusal(f"{subject} fails on a batch of {BATCH_SIZE}: {describe_failure(error)}") from error
    finally:
        for hook in hooks:
            hook.remove()


class _SameNoise(TorchFunctionMode):
    """Makes two models draw alike, whatever the order of their calls and the layout of their tensors."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        torch.default_generator.manual_seed(0)
        name, kwargs = func.__name__.removesuffix("_"), kwargs or {}
        if (entry := twin_of(name)) and entry.family == Family.DROPOUT:
            given = by_name(func, name, args, kwargs)
            # A factor that tells the kinds of dropout and their rates apart stands in for the mask.
            return given["input"] * (1 - given["p"] * 8 / (8 + len(name)) * bool(given["training"]))
        if name == "multi_head_attention_forward":
            given = by_name(func, name, args, kwargs)
            output, weights = func(**given | {"dropout_p": 0.0})
            return output * (1 - given["dropout_p"] / 2 * given["training"]), weights
        if name in ("randn_like", "rand_like"):
            args = (args[0].contiguous(), *args[1:])
        return func(*args, **kwargs)


def _on_cpu(tensor: torch.Tensor) -> torch.Tensor:
    dtype = torch.float32 if tensor.is_floating_point() else tensor.dtype
    return torch.ones(tensor.shape, dtype=dtype) if tensor.is_meta else tensor.to("cpu", dtype, copy=True)


def _randomize(model: nn.Module, positive: bool) -> None:
    """A fresh model has zeros and ones that would hide a mistake."""
    statistics = ((key, buffer) for key, buffer in model.named_buffers() if ".running_" in key)
    for key, tensor in (*model.named_parameters(), *statistics):
        if tensor.dim() > 1:
            bound = (4 / tensor[0].numel()) ** 0.5
            tensor.uniform_(0, bound**2 / 2) if positive else tensor.uniform_(-bound, bound)
        elif "bias" in key.rpartition(".")[2] or key.endswith("mean"):
            tensor.uniform_(0 if positive else -0.2, 0.2)
        else:
            tensor.uniform_(0.5, 1.5)


def _require_same_keys(original: nn.Module, built: nn.Module) -> None:
    theirs, ours = (
        {key: value.shape for key, value in each.state_dict().items()} for each in (original, built)
    )
    if differing := sorted({key for key, _ in theirs.items() ^ ours.items()}):
        raise refusal(f"a spec cannot give these state_dict keys as they are: {', '.join(differing[:6])}")
    if len(list(original.parameters())) != len(list(built.parameters())):
        raise refusal("the module shares weights in a way that a spec's `tie` cannot")
