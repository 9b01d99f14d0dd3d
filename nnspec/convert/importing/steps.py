"""A traced `forward` as a flat list of catalog layers, and the refusal of what is none."""

from __future__ import annotations

import linecache
import sys
import sysconfig
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from traceback import walk_stack
from types import FrameType
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map

from nnspec.diagnostics import Diagnostic, Location, SpecError
from nnspec.graph import PLAIN, Layer, Tensor

Names = tuple[str, ...]
"""A module's path, one name for each level."""

_LIBRARIES = (f"{Path(torch.__file__).parent}/", f"{Path(__file__).parents[2]}/", "<frozen")
_STANDARD = Path(sysconfig.get_path("stdlib"))


class Unsupported(Exception):
    """What no spec can say. The message continues the name of the operation."""


@dataclass(frozen=True)
class Value:
    step: Step
    port: str
    tensor: Tensor = field(compare=False)


@dataclass(eq=False)
class Step:
    entry: type[Layer] | None
    """None for an input of the model, and for a container that is applied again."""
    arguments: dict[str, Any] = field(default_factory=dict)
    """A formula has {0}, {1}, ... where it reads its inputs."""
    inputs: dict[str, Value] = field(default_factory=dict)
    scope: Names = ()
    """The module whose `forward` was running."""
    path: Names | None = None
    """Where it has to stand, for its weights to keep their keys."""
    hint: str = ""
    """A good name for it, should it need one."""
    location: Location = Location("<module>")  # noqa: RUF009
    reuses: Names | None = None
    ties: dict[str, Names] = field(default_factory=dict)
    keys: dict[str, Any] = field(default_factory=dict)
    """The keys of its table that are no arguments, such as `freeze`."""
    batch_first: bool = False
    """Its traced result had the batch on axis 0, so it can be compared with the spec's as it is."""

    @property
    def is_formula(self) -> bool:
        return self.entry is not None and self.entry.references is not Layer.references

    def result(self, tensor: Tensor) -> Value:
        return Value(self, PLAIN, tensor)


def numbered(values: Iterable[Value]) -> dict[str, Value]:
    return {str(index): value for index, value in enumerate(values)}


def users_line(frames: Iterable[tuple[FrameType, int]] | None = None) -> Location:
    """The innermost of these frames, or of the running ones, that is neither PyTorch's nor ours."""
    for frame, line in walk_stack(sys._getframe()) if frames is None else frames:
        file = frame.f_code.co_filename
        if frame.f_code.co_name == "trace" and file.startswith(_LIBRARIES):
            break
        if not file.startswith(_LIBRARIES) and Path(file).parent != _STANDARD:
            text = linecache.getline(file, line).rstrip()
            return Location(file, line, len(text) - len(text.lstrip()) + 1, len(text.strip()), text)
    return Location("<module>")


def refusal(message: str, location: Location | None = None, help: str | None = None) -> SpecError:
    return SpecError([Diagnostic("error", "not-importable", message, help, location or Location("<module>"))])


def needed(steps: Iterable[Step], values: Iterable[Value]) -> list[Step]:
    """The steps that these values follow from, in order."""
    wanted, kept = {value.step for value in values}, []
    for step in reversed(list(steps)):
        if step in wanted:
            wanted.update(value.step for value in step.inputs.values())
            kept.append(step)
    return kept[::-1]


def tensors_in(result: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)]


def run_on_meta(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    def moved(leaf: Any) -> Any:
        return leaf.to("meta") if isinstance(leaf, torch.Tensor) and leaf.dim() else leaf

    return function(*tree_map(moved, tuple(args)), **tree_map(moved, dict(kwargs)))
