"""Runs a step's passes once as written, and from then on repeats just their operators.

On a CPU a small model spends a third of its step in modules, autograd and Python.
"""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

Groups = Sequence[Sequence[Any]]
Function = Callable[..., Groups]

_MOST_KINDS = 4
"""Of batch. A run has two: the whole ones, and an epoch's last."""
_GLOBAL_HOOKS = [
    table for name, table in vars(nn.modules.module).items() if re.match("_global_.*ward.*hooks$", name)
]


class Replayed(ABC):
    """Stands for a function of tensors that keeps no state in Python.

    The values of the module's weights and buffers may change, and nothing else about it.
    """

    def __init__(self, function: Function, module: nn.Module) -> None:
        self._function, self._module = function, module
        self._replays: dict[Any, Function] = {}
        self._settings = _settings_of(module)
        self.is_possible = not any(_GLOBAL_HOOKS)

    def notice_changes(self) -> None:
        """Once other code has hooked, frozen or changed a part of the module, the function itself runs."""
        self.is_possible &= not any(_GLOBAL_HOOKS) and _settings_of(self._module) == self._settings

    def __call__(self, *inputs: Tensor) -> Groups:
        kind = tuple([(x.shape, x.stride(), x.dtype) for x in inputs])
        if self.is_possible and kind in self._replays:
            return self._replays[kind](*inputs)
        if not self.is_possible or len(self._replays) == _MOST_KINDS:
            return self._function(*inputs)
        results, replay = self._prepare(inputs)
        if replay:
            self._replays[kind] = replay
        self.is_possible = replay is not None
        return results

    @abstractmethod
    def _prepare(self, inputs: Sequence[Tensor]) -> tuple[Groups, Function | None]:
        """The function's results, and its replay; None where its course depends on the values."""


def _settings_of(root: nn.Module) -> list[Any]:
    def described(value: Any) -> Any:
        if isinstance(value, Tensor):
            hooks = value._backward_hooks, value._post_accumulate_grad_hooks
            return id(value), value.data_ptr(), value.requires_grad, described(hooks)
        if isinstance(value, dict):
            return {key: described(part) for key, part in value.items() if key != "training"}
        return [described(part) for part in value] if isinstance(value, list | tuple) else value

    return [(type(module), described(vars(module))) for module in root.modules()]


def gradients_of(loss: Tensor, weights: Sequence[Tensor]) -> list[Tensor | None]:
    """As `backward` would leave them: each laid out like its weight, in memory of its own."""
    learning = [weight for weight in weights if weight.requires_grad]
    found, storages = {}, set()
    for weight, gradient in zip(
        learning, torch.autograd.grad(loss, learning, allow_unused=True), strict=True
    ):
        if gradient is not None:
            if gradient.untyped_storage().data_ptr() in storages or not _lie_alike(gradient, weight):
                gradient = torch.empty_like(weight).copy_(gradient)
            storages.add(gradient.untyped_storage().data_ptr())
            found[weight] = gradient
    return [found.get(weight) for weight in weights]


def _lie_alike(a: Tensor, b: Tensor) -> bool:
    return a.layout == b.layout and a.stride() == b.stride()
