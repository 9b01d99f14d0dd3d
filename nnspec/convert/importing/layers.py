"""A call of a module, or of its functional twin, as a step of the same catalog entry."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_leaves

from nnspec.convert.importing.arguments import module_arguments
from nnspec.convert.importing.program import ACROSS_SAMPLES, Program
from nnspec.convert.importing.steps import Names, Step, Unsupported, Value, numbered, tensors_in
from nnspec.graph import Family, Layer, Trait
from nnspec.validator.wiring import ports_of

_AXES = ("dim", "dims", "dim0", "dim1", "start_dim", "end_dim")
_WITHOUT_EFFECT = ("need_weights", "inplace", "cudnn_enable", "use_input_stats")


def apply_module(
    program: Program,
    entry: type[Layer],
    module: nn.Module,
    path: Names,
    given: Mapping[str, Any],
    run: Callable[[], Any],
) -> Any:
    arguments = module_arguments(entry, module)
    first = next(iter(given.values()))
    if not isinstance(first, torch.Tensor):
        raise Unsupported(f"receives a {type(first).__name__}, where a spec has only tensors")
    if "batch_first" in arguments and program.batch_axis(first.shape) != (not arguments["batch_first"]):
        raise Unsupported(f"has batch_first={arguments['batch_first']}, so it {ACROSS_SAMPLES}")
    weighted = path in program.state.holders
    # A container's `train` may hold a layer in evaluation, which is what `freeze` does to running statistics.
    held = program.state.model.training and not module.training
    if held and Trait.RANDOM in entry.traits:
        return first
    step = Step(entry, arguments, path=path if weighted else None, hint="".join(path[-1:]))
    step.keys = {"freeze": True} if held and any(True for _ in module.buffers()) else {}
    return apply_layer(program, step, given, run)


def apply_layer(program: Program, step: Step, given: Mapping[str, Any], run: Callable[[], Any]) -> Any:
    """Sorts the arguments of a call into the step's inputs and arguments, runs it and binds its results."""
    assert step.entry
    ports, tensors = ports_of(step.entry), _tensors(step, given)
    first = next(iter(tensors.values()))
    if ports.any_number:
        step.inputs = numbered(map(program.read, tensors.values()))
    else:
        step.inputs = _short_wiring(_inputs(program, step, tensors))
    result = run()
    outputs = tensors_in(result)
    # An axis is counted in the result where the layer adds one, as a stack does.
    shape = outputs[0].shape if ports.any_number else first.shape
    for name in _AXES:
        dim = step.arguments.get(name, getattr(step.entry, name, None))
        if dim is not None and name in step.entry.argument_names():
            step.arguments[name] = program.axis(dim, shape)
    step.batch_first = program.batch_axis(outputs[0].shape) == 0
    program.give(outputs, program.place(step))
    return result


def _tensors(step: Step, given: Mapping[str, Any]) -> dict[str, torch.Tensor]:
    assert step.entry
    ports, tensors = ports_of(step.entry).names, dict[str, torch.Tensor]()
    for position, (name, value) in enumerate(given.items()):
        leaves = tree_leaves(value)
        if name in step.entry.argument_names():
            step.arguments |= {} if value is None else {name: value}
        elif leaves and all(isinstance(leaf, torch.Tensor) for leaf in leaves):
            if ports and name not in ports and position:
                raise Unsupported(f"is given {name}, which its layer in a spec does not take")
            # A pair fills two ports, as an LSTM's state does.
            following = ports[ports.index(name) if name in ports else 0 :] or map(str, range(len(leaves)))
            tensors |= dict(zip(following, leaves, strict=False))
        elif value not in (None, False) and name not in _WITHOUT_EFFECT:
            raise Unsupported(f"is given {name}={value!r:.40}, which its layer in a spec does not take")
    return tensors


def _inputs(program: Program, step: Step, tensors: Mapping[str, torch.Tensor]) -> dict[str, Value]:
    assert step.entry
    inputs = {}
    for position, (port, tensor) in enumerate(tensors.items()):
        optional = position and not tensor.is_meta and port not in ports_of(step.entry).required
        if (
            optional
            and not tensor.any()
            and (tensor.is_floating_point() or step.entry.family != Family.POOLING)
        ):
            continue
        flags = (port.removesuffix("mask") + "is_causal", "is_causal")
        flag = next((flag for flag in flags if flag in step.entry.argument_names()), None)
        if optional and flag and _is_causal(tensor, hides=hasattr(step.entry, "batch_first")):
            step.arguments[flag] = True
        elif flag and port.endswith("mask") and tensor.dim() == tensors[next(iter(tensors))].dim() == 4:
            inputs[port] = program.aligned(tensor, (program.batch, *tensor.shape[1:]))
        else:
            inputs[port] = program.read(tensor)
    return inputs


def _is_causal(mask: torch.Tensor, hides: bool) -> bool:
    """In a module's mask true hides a key. In that of the bare function it shows one."""
    if mask.dim() < 2 or mask.shape[:-2].numel() != 1:
        return False
    future = torch.ones(mask.shape[-2:], dtype=torch.bool).triu(1).expand_as(mask)
    if mask.dtype == torch.bool:
        return torch.equal(mask, future if hides else ~future)
    return torch.equal(mask, torch.zeros_like(mask).masked_fill(future, -torch.inf))


def _short_wiring(inputs: dict[str, Value]) -> dict[str, Value]:
    """Attention takes its key for a missing value, and its query for a missing key."""
    for port, stand_in in (("value", "key"), ("key", "query")):
        if port not in inputs or inputs[port] != inputs.get(stand_in):
            break
        del inputs[port]
    return inputs
