"""The stages of an import, in order."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import nn

from nnspec.builder.model import seeded
from nnspec.builder.plugin_signature import describe_failure
from nnspec.convert.importing.blocks import find_blocks
from nnspec.convert.importing.checking import check
from nnspec.convert.importing.inits import init_rules
from nnspec.convert.importing.inputs import Input, read_inputs
from nnspec.convert.importing.items import Item, items_of
from nnspec.convert.importing.modes import evaluation_outputs
from nnspec.convert.importing.state import copied
from nnspec.convert.importing.steps import needed, refusal
from nnspec.convert.importing.tidying import tidy
from nnspec.convert.importing.tracing import Trace, explained, trace
from nnspec.convert.importing.writing import block_table, tables
from nnspec.graph import Graph
from nnspec.spec import Spec, load
from nnspec.validator import validate
from nnspec.validator.templates import SEQUENTIAL

_MOST_NAMES = 4
_OWN_WEIGHTS = (
    "the module's weights were trained, or follow no usual init, and the spec starts from PyTorch's "
    "default: save the state_dict, and name that file as train.weights"
)


class Imported(NamedTuple):
    spec: Spec
    graph: Graph
    difference: float
    """The largest between the results of the spec and of the original, as a share of the largest result."""
    notes: list[str]


def import_module(module: nn.Module, input: Any, name: str | None = None) -> Imported:
    _require_plain(module)
    inputs = read_inputs(module, input)
    with torch.inference_mode(False):
        module = _initialized(module, inputs)
        training = trace(module, inputs, training=True)
        evaluated = evaluation_outputs(training, trace(module, inputs, training=False))
        live = needed(training.steps, training.outputs)
        probed = [step for step in live if step.path]
        tree, outputs = _tree(tidy(training), inputs, name or type(module).__name__)
        _, graph = _checked(tree, outputs)
        difference = check(module, graph, inputs, probed, evaluated)
        rules = init_rules(module, graph)
    spec, graph = _checked(tree | {"init": rules} if rules else tree, [outputs[place] for place in evaluated])
    heads = [output for place, output in enumerate(outputs) if place not in evaluated]
    remarks = {
        "in the state_dict, but never read": training.unused,
        "a result in training alone, which a [[loss]] can read with `from`": heads,
        "frozen in the module but not in the spec, whose `freeze` holds a whole layer and its statistics": (
            _thawed(module, graph)
        ),
    }
    notes = [f"{_some(names)}: {remark}" for remark, names in remarks.items() if names]
    return Imported(spec, graph, difference, notes + [_OWN_WEIGHTS] * (rules is None))


def _require_plain(module: Any) -> None:
    if not isinstance(module, nn.Module) or isinstance(module, torch.jit.ScriptModule):
        raise refusal(f"only an nn.Module in Python can be imported, not a {type(module).__name__}")
    if any(hasattr(each, "_orig_mod") for each in module.modules()):
        raise refusal("the module has been through torch.compile", help="import it as it was before that")
    for key, value in module.state_dict().items():
        if not isinstance(value, torch.Tensor):
            raise refusal(f"the state_dict has a {type(value).__name__} as {key}; a spec's has only tensors")
        if key.endswith(("weight_g", "weight_orig")):
            help = "the weight_norm and spectral_norm of torch.nn.utils.parametrizations can be imported"
            raise refusal(f"{key} belongs to a hook that computes the weight", help=help)


def _thawed(module: nn.Module, graph: Graph) -> list[str]:
    trained = {key for each in graph.parameters.values() if not each.frozen for key in each.stored}
    return [key for key, weight in module.named_parameters() if key in trained and not weight.requires_grad]


def _some(names: Sequence[str]) -> str:
    rest = len(names) - _MOST_NAMES
    return ", ".join(names[:_MOST_NAMES]) + (f" and {rest} more" if rest > 0 else "")


def _initialized(module: nn.Module, inputs: Mapping[str, Input]) -> nn.Module:
    """A lazy layer learns its sizes in a first pass, which a copy makes."""
    try:
        copy = copied(module, lambda tensor: tensor)
    except Exception as error:
        raise refusal(f"the module cannot be copied: {describe_failure(error)}") from error
    if not any(map(nn.parameter.is_lazy, module.state_dict(keep_vars=True).values())):
        return module
    copy = copied(copy, lambda tensor: tensor.cpu().clone()).eval()
    with seeded(0), torch.no_grad(), explained():
        copy(*(each.random(2, 1) for each in inputs.values()))
    return copy


def _tree(trace: Trace, inputs: Mapping[str, Input], name: str) -> tuple[dict[str, Any], list[str]]:
    items, outputs = items_of(trace)
    model = Item("", False, SEQUENTIAL, {}, body=items)
    blocks = find_blocks(model)
    assert model.body
    written = {name: each.written() for name, each in inputs.items()}
    is_last = outputs == [model.body[-1].name]
    tree = {
        "name": name,
        **({"inputs": written} if len(inputs) > 1 else written),
        "layers": tables(model.body, blocks, () if is_last else outputs, next(iter(inputs))),
        "outputs": None if is_last else outputs,
        "blocks": {name: block_table(block, blocks) for name, block in reversed(blocks.items())},
    }
    return {key: value for key, value in tree.items() if value not in (None, {})}, outputs


def _checked(tree: dict[str, Any], outputs: list[str]) -> tuple[Spec, Graph]:
    spec = load(tree | {"outputs": outputs} if "outputs" in tree else tree)
    report = validate(spec)
    if report.graph is None or not report.ok:
        fault = report.errors[0]
        raise refusal(f"the module has no valid spec: {fault.message}", help=fault.help)
    return spec, report.graph
