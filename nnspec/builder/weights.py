"""Fills a model with pretrained weights. Whatever `skip` does not excuse has to fit."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import torch
from torch import Tensor, nn

from nnspec.builder.weight_files import read_state
from nnspec.diagnostics import Diagnostic, Fault, Location, NnspecError, SpecError
from nnspec.graph import Graph
from nnspec.graph.recipe import HUB
from nnspec.runfolder.pretrained import weights_file
from nnspec.spec.writing import toml_value
from nnspec.validator.matching import Matcher, enclosing

_WRAPPER_PREFIXES = ("module.", "_orig_mod.")
_OPTIONAL = "num_batches_tracked"
"""A counter that older files lack, and that PyTorch's own strict loading does without."""
_MOST_LISTED = 20


def load_pretrained(graph: Graph, model: nn.Module) -> None:
    source = graph.recipe.train.weights_path
    if source is None:
        return
    own = {name: value for name, value in model.state_dict(keep_vars=True).items() if torch.is_tensor(value)}
    try:
        saved = _unwrapped(_read(source), own)
        skipped = _skipped(graph, [*own, *saved])
        saved = {name: tensor for name, tensor in saved.items() if name not in skipped}
        if problems := _mismatches(own, saved, skipped):
            raise _refusal(problems, graph)
    except NnspecError as error:
        raise SpecError([Diagnostic("error", "bad-weights", str(error), None, Location(source))]) from None
    except Fault as fault:
        message = f"train.weights {fault.message}"
        raise SpecError([Diagnostic("error", fault.code, message, fault.help, Location(source))]) from None
    with torch.no_grad():
        for name, tensor in saved.items():
            own[name].copy_(tensor)


def _read(source: str) -> dict[str, Tensor]:
    file = weights_file(source)
    try:
        return read_state(file)
    except NnspecError as error:
        # The Hub's cache would give the same file again. Its entry is a link.
        advice = f"; to download it anew, delete {file.resolve()}" if source.startswith(HUB) else ""
        raise NnspecError(f"{error}{advice}") from error


def _unwrapped(saved: dict[str, Tensor], own: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """DistributedDataParallel and torch.compile each put a prefix before every key."""
    for prefix in _WRAPPER_PREFIXES:
        if saved.keys().isdisjoint(own) and all(name.startswith(prefix) for name in saved):
            return _unwrapped({name.removeprefix(prefix): tensor for name, tensor in saved.items()}, own)
    return saved


def _skipped(graph: Graph, names: list[str]) -> set[str]:
    if not (patterns := graph.recipe.train.weights_skip):
        return set()
    matcher, modules = Matcher(patterns), graph.modules
    skipped = {
        name
        for name in names
        if matcher.test((path, modules[path].type if path in modules else "") for path in enclosing(name))
    }
    matcher.require_hits(modules, "weight to skip")
    return skipped


def _mismatches(
    own: Mapping[str, Tensor], saved: Mapping[str, Tensor], skipped: set[str]
) -> dict[str, dict[str, str]]:
    """For each kind of mismatch, its keys with a remark on each."""
    # A tied weight needs only one of its names in the file.
    fillers = {id(own[name]): name for name in saved if name in own}
    excused = {id(own[name]) for name in own if name in skipped or name.endswith(_OPTIONAL)}
    flaws = {name: flaw for name in saved if name in own and (flaw := _flaw(saved[name], own[name]))}
    if flaws:
        return {"unusable": {name: f" ({flaw})" for name, flaw in flaws.items()}}
    problems = {
        "of another shape": {
            name: f" ({list(saved[name].shape)} in the file, {list(tensor.shape)} in the model)"
            for name, tensor in own.items()
            if name in saved and saved[name].shape != tensor.shape
        },
        "missing from the file": {
            name: ""
            for name, tensor in own.items()
            if id(tensor) not in fillers and id(tensor) not in excused
        },
        "not in the model": {name: "" for name in saved if name not in own},
        "tied in the model, but different in the file": {
            name: f" (tied to {other})"
            for name, tensor in saved.items()
            if name in own and (other := fillers[id(own[name])]) != name and not tensor.equal(saved[other])
        },
    }
    return {kind: keys for kind, keys in problems.items() if keys}


def _flaw(saved: Tensor, own: Tensor) -> str | None:
    if saved.is_meta or saved.is_quantized or saved.layout != torch.strided:
        return "not an ordinary dense tensor"
    # Integers in place of a weight are quantized, and mean nothing without their scale.
    if isinstance(own, nn.Parameter) and own.is_floating_point() and not saved.is_floating_point():
        return f"{str(saved.dtype).removeprefix('torch.')} in the file"
    return "holds NaN" if saved.isnan().any() and not own.isnan().any() else None


def _refusal(problems: Mapping[str, Mapping[str, str]], graph: Graph) -> Fault:
    parts = [
        f"{kind}: {_listed(name + remark for name, remark in keys.items())}"
        for kind, keys in problems.items()
    ]
    layers = dict.fromkeys(name.rpartition(".")[0] or name for keys in problems.values() for name in keys)
    skip = toml_value([*graph.recipe.train.weights_skip, *layers])
    help = (
        f"to leave these at their init, write train.weights = {{ path = ..., skip = {skip} }}"
        if len(layers) <= _MOST_LISTED
        else "keys follow the layers' names, so name the layers as the file does, or list them in skip"
    )
    return Fault("weights-mismatch", f"do not fit {graph.name}; {'; '.join(parts)}", help)


def _listed(items: Iterable[str]) -> str:
    names = list(items)
    more = f" and {len(names) - _MOST_LISTED} more" * (len(names) > _MOST_LISTED)
    return ", ".join(names[:_MOST_LISTED]) + more
