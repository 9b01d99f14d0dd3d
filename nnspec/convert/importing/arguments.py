"""From a module or a call back to a catalog entry with its arguments: `Layer.constructor` in reverse."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from numbers import Integral, Real
from operator import attrgetter
from typing import Any

import torch
from torch import nn
from torch.nn.utils.parametrize import type_before_parametrizations

from nnspec.catalog.arguments import read_arguments
from nnspec.catalog.layers import LAYERS
from nnspec.convert.importing.steps import Unsupported
from nnspec.diagnostics import Fault
from nnspec.graph import Layer, Result, Tensor
from nnspec.validator.leaves import apply_rule

_ABSENT = object()
_USUAL_NAMES = {"self": "input", "axis": "dim", "keepdims": "keepdim", "train": "training"}
_USUAL_NAMES |= dict.fromkeys(("split_size", "split_sizes"), "split_size_or_sections")


def entry_of(module: nn.Module) -> type[Layer] | None:
    """The entry that builds this module. A subclass counts while it keeps `forward` and adds no weights."""
    own: Any = type_before_parametrizations(module)
    for kind in own.__mro__:
        entry = LAYERS.get(kind.__name__)
        if entry is None or entry.constructor is Layer.constructor:
            continue
        if getattr(entry, "plugin", None) is kind:
            return entry
        # Emitted code holds its own copy of nnspec's classes, and torchvision has namesakes of them.
        is_namesake = not hasattr(nn, kind.__name__) and kind.__module__.startswith(("torchvision", "nnspec"))
        if kind is getattr(nn, kind.__name__, None) or is_namesake:
            return entry if own.forward is kind.forward else None
    return None


@cache
def twin_of(function: str) -> type[Layer] | None:
    """The entry that does what a function of this name does: `max_pool2d` is MaxPool2d."""
    function = function.removesuffix("_with_indices")
    named = (entry for entry in LAYERS if getattr(entry, "function", "").rpartition(".")[2] == function)
    entry = LAYERS.get(function.replace("_", "")) or next(named, None)
    return None if hasattr(entry, "plugin") else entry


def module_arguments(entry: type[Layer], module: nn.Module) -> dict[str, Any]:
    arguments = {}
    for name in entry.argument_names():
        value = _attribute(module, getattr(entry, "kept_as", {}).get(name, name))
        if value is _ABSENT:
            continue
        default = getattr(entry, name, None)
        if isinstance(default, bool):
            value = value is not None and (isinstance(value, torch.Tensor | nn.Module) or bool(value))
        elif isinstance(default, str) and callable(value):
            is_exact = getattr(value, "approximate", "none") == "none"
            value = getattr(value, "__name__", type(value).__name__).lower() if is_exact else repr(value)
        arguments[name] = value
    return arguments


def _attribute(module: nn.Module, path: str) -> Any:
    """A stack of layers keeps most of its arguments in its first layer."""
    for holder in module.modules():
        try:
            return attrgetter(path)(holder)
        except AttributeError:
            continue
    return _ABSENT


def by_name(function: Callable[..., Any], name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """A call's arguments under PyTorch's names for them."""
    if inspect.isfunction(function):
        parameters = inspect.signature(function).parameters.values()
        names = [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
    else:
        names = []
    if len(names) < len(args):
        packet = getattr(torch.ops.aten, name, None)
        schemas = [getattr(packet, each)._schema for each in packet.overloads()] if packet else []
        fitting = (schema.arguments for schema in schemas if _fits(schema.arguments, args))
        names = [argument.name for argument in next(fitting, ())]
    if len(names) < len(args):
        raise Unsupported("is called in a way that no layer takes")
    given = {**dict(zip(names, args, strict=False)), **kwargs}
    return {_USUAL_NAMES.get(key, key): value for key, value in given.items() if key != "_stacklevel"}


def _fits(parameters: Sequence[Any], args: Sequence[Any]) -> bool:
    def takes(kind: str, value: Any) -> bool:
        if value is None or isinstance(value, list | tuple):
            return value is None or "List" in kind
        is_tensor, is_bool = isinstance(value, torch.Tensor), isinstance(value, bool)
        return ("Tensor" in kind) == is_tensor and ("bool" not in kind or is_bool or value in (0, 1))

    positional = [parameter for parameter in parameters if not parameter.kwarg_only]
    pairs = list(zip(positional, args, strict=False))
    # `std(x, 1)` names an axis, though another overload would take the 1 for a flag.
    if len(args) == 2 and type(args[1]) is int and pairs[1:] and "bool" in str(pairs[1][0].type):
        return False
    return len(pairs) == len(args) and all(takes(str(each.type), value) for each, value in pairs)


def plain(value: Any) -> Any:
    """An argument as a spec holds it."""
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, torch.Tensor) and not value.is_meta:
        return value.tolist()
    if isinstance(value, bool | str | None):
        return value
    if isinstance(value, Real):
        return int(value) if isinstance(value, Integral) else float(value)
    raise Unsupported(f"has an argument of the type {type(value).__name__}, which a spec cannot hold")


def run_rule(entry: type[Layer], arguments: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> Result:
    layer = read_arguments(entry, arguments)
    if isinstance(layer, list):
        raise layer[0]
    return apply_rule(layer, tensors)


def shortest(
    entry: type[Layer], arguments: Mapping[str, Any], tensors: Mapping[str, Tensor]
) -> tuple[dict[str, Any], Result]:
    """The arguments without defaults, without what is inferred, and with one number for equal ones."""
    idle = ("inplace", "enable_nested_tensor", "mask_check", *getattr(entry, "fixed", ()))
    given = {name: plain(value) for name, value in arguments.items() if name not in idle}
    if given.get("stride") == [] or (
        getattr(entry, "stride", 1) is None and given.get("stride") == given.get("kernel_size")
    ):
        given["stride"] = None
    order = [name for name in entry.argument_names() if name in given]
    given = {name: given[name] for name in order + list(given) if not _is_default(entry, name, given[name])}
    result = run_rule(entry, given, tensors)
    for name, value in list(given.items()):
        without = {key: other for key, other in given.items() if key != name}
        options = [without] if name in result.inferred else []
        if isinstance(value, list) and value and value.count(value[0]) == len(value):
            options.append(without if _is_default(entry, name, value[0]) else given | {name: value[0]})
        given = next((option for option in options if _agrees(entry, option, tensors, result)), given)
    return given, result


def _is_default(entry: type[Layer], name: str, value: Any) -> bool:
    return bool(getattr(entry, name, _ABSENT) == value)


def _agrees(
    entry: type[Layer], arguments: Mapping[str, Any], tensors: Mapping[str, Tensor], result: Result
) -> bool:
    try:
        other = run_rule(entry, arguments, tensors)
    except Fault:
        return False
    same_parts = (other.output, other.ports, other.weights) == (result.output, result.ports, result.weights)
    # A norm without weights shows its axes only in what it infers.
    return same_parts and all(
        _sizes(size) == _sizes(result.inferred.get(name, size)) for name, size in other.inferred.items()
    )


def _sizes(size: Any) -> list[Any]:
    return list(size) if isinstance(size, list | tuple) else [size]
