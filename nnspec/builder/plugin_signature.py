"""Reads a plugin's arguments and ports from its signatures."""

from __future__ import annotations

import functools
import inspect
import operator
import traceback
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from inspect import Parameter
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, NamedTuple, Union, get_args, get_origin, get_type_hints

import torch
from torch import nn

from nnspec.catalog.arguments import Positive
from nnspec.diagnostics import Fault, NnspecError
from nnspec.graph import Dim, Entry, Sym, Tensor

INFERRED = {
    **dict.fromkeys(("in_channels", "num_channels", "num_features"), (0, 1)),
    **dict.fromkeys(("in_features", "in1_features", "input_size", "d_model", "embed_dim"), (0, -1)),
    "normalized_shape": (0, -1),
    "in2_features": (1, -1),
}
"""For each width that follows from the inputs: which input, and which of its axes."""

_SCALARS = (bool, int, float, str)
_TYPE_BY_DEFAULT: dict[type, Any] = {bool: bool, int: int | float, float: int | float, str: str}
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
_LIBRARIES = (str(Path(torch.__file__).parent), str(Path(__file__).parents[1]))


class Signature(NamedTuple):
    own: Any
    """The user's class or function."""
    name: str
    ports: tuple[Parameter, ...]
    """The tensors that it is called with."""
    built_with: tuple[Parameter, ...]
    called_with: tuple[Parameter, ...]
    """The plain values that it is called with."""

    @property
    def required_ports(self) -> list[str]:
        return [port.name for port in self.ports if port.default is port.empty and port.kind not in _VARIADIC]

    def entry(self, base: type[Entry], reserved: Collection[str], **attributes: Any) -> type:
        """A catalog entry with these arguments, but for those whose names are taken."""
        types: dict[str, Any] = {}
        defaults: dict[str, Any] = {}
        for argument in (*self.built_with, *self.called_with):
            name, required = argument.name, argument.default is argument.empty
            if name in (*reserved, *attributes, "plugin", "signature") or hasattr(base, name):
                if required:
                    raise NnspecError(
                        f"{self.name} needs an argument {name!r}, a name that specs reserve: rename it"
                    )
            elif name in INFERRED:
                types[name], defaults[name] = Positive | None, None
            else:
                types[name] = argument.annotation
                defaults |= {} if required else {name: argument.default}
        described = {
            "__doc__": self.own.__doc__ or f"A plugin from {self.own.__module__}.",
            "__module__": __name__,
        }
        bound = {"__annotations__": types, "plugin": self.own, "signature": self}
        return type(self.name, (base,), defaults | described | bound | attributes)

    def pick(self, arguments: Iterable[Parameter], given: Mapping[str, Any]) -> dict[str, Any]:
        return {argument.name: given[argument.name] for argument in arguments if argument.name in given}

    def make(self, given: Mapping[str, Any]) -> nn.Module:
        """A module that takes the tensors alone. Lists become tuples, as they do in a built model."""
        given = {name: _tuples(value) for name, value in given.items()}
        callee = self.own(**self.pick(self.built_with, given)) if isinstance(self.own, type) else self.own
        return Applied(callee, **self.pick(self.called_with, given))

    def widths(self, entry: Entry, tensors: Sequence[Tensor]) -> dict[str, Dim]:
        """The arguments that follow from the inputs."""
        # If written, `num_features` may be of any axis, and beside an input's width these are the result's.
        free = {"num_features"}
        if {"in_channels", "in_features", "input_size"}.intersection(entry.argument_names()):
            free |= {"d_model", "embed_dim"}
        widths = {
            name: tensors[index].shape[axis]
            for name, (index, axis) in INFERRED.items()
            if name in entry.argument_names() and index < len(tensors) and tensors[index].rank > 1
            if not (name in free and name in entry.given)
        }
        for name, value in (entry.given | widths).items():
            if any(isinstance(item, Sym) for item in (value if isinstance(value, list) else [value])):
                message = f"would get {name} = {value}, which varies at run time"
                raise Fault("variable-size", message, "give that axis a fixed size", name)
        return widths


class Applied(nn.Module):
    """A module or a function, with the plain values that it is called with."""

    def __init__(self, callee: Callable[..., Any], /, **values: Any) -> None:
        super().__init__()
        self.callee = callee
        self.values = values

    def forward(self, *tensors: torch.Tensor, **named: torch.Tensor) -> Any:
        return self.callee(*tensors, **named, **self.values)


def read_signature(own: Any, name: str) -> Signature:
    if not isinstance(own, type):
        built_with, called = [], _parameters(own)
    elif own.forward is nn.Module.forward:  # type: ignore[attr-defined]
        raise NnspecError(f"{name} has no forward method")
    else:
        built_with, called = _parameters(own.__init__)[1:], _parameters(own.forward)[1:]  # type: ignore[misc, attr-defined]
    ports = [each for each in called if _is_port(each)]
    values = [each for each in called if not _is_port(each)]

    def arguments(parameters: list[Parameter]) -> tuple[Parameter, ...]:
        named = (
            each for each in parameters if each.kind not in _VARIADIC and each.name not in ("device", "dtype")
        )
        return tuple(each.replace(annotation=_spec_type(each.annotation, each.default)) for each in named)

    return Signature(own, name, tuple(ports), arguments(built_with), arguments(values))


def describe_failure(error: Exception) -> str:
    """What the user's code raised, and at which of their lines."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not frame.filename.startswith((*_LIBRARIES, "<", "nnspec_model_"))]
    theirs = [frame for frame in own if Path(frame.filename).parent != Path(functools.__file__).parent]
    place = f" ({Path(theirs[-1].filename).name}, line {theirs[-1].lineno})" if theirs else ""
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}{place}"


def _parameters(function: Callable[..., Any]) -> list[Parameter]:
    try:
        hints = get_type_hints(function)
    except (NameError, TypeError):  # They may name what only a type checker imports; a partial has none.
        hints = {}
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        raise NnspecError(f"{function!r:.60} shows no signature; register a function that calls it") from None
    return [each.replace(annotation=hints.get(each.name, Parameter.empty)) for each in parameters]


def _is_port(parameter: Parameter) -> bool:
    if parameter.kind in _VARIADIC:
        return parameter.kind == Parameter.VAR_POSITIONAL
    if torch.Tensor in (parameter.annotation, *get_args(parameter.annotation)):
        return True
    return parameter.default in (None, parameter.empty) and _spec_type(parameter.annotation) is Any


def _spec_type(hint: Any, default: Any = None) -> Any:
    """What a spec may write for this annotation or, without one, for this default."""
    if hint is Parameter.empty:
        return _TYPE_BY_DEFAULT.get(type(default), Any)
    origin, members = get_origin(hint), [member for member in get_args(hint) if member is not ...]
    if hint in (*_SCALARS, NoneType) or origin is Literal:
        return hint
    if origin not in (Union, UnionType, list, tuple, Sequence) or not members:
        return Any
    types = list(map(_spec_type, members))
    either = Any if Any in types else functools.reduce(operator.or_, types)
    return either if origin in (Union, UnionType) else list[either]  # type: ignore[valid-type]


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value
