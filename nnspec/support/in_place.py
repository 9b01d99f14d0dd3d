"""When a block may write over its layers' results."""

from typing import Any

import torch
from torch import Tensor, nn


def can_overwrite(block: Any, x: Tensor, makers: list[str], relus: list[str]) -> bool:
    """Whether no gradient, hook, tracer or replaced layer could tell that a block works in place."""
    if torch.jit.is_scripting():  # type: ignore[attr-defined]
        return False
    if torch.is_grad_enabled() or torch.compiler.is_compiling():
        return False
    if torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
        return False
    hooked = nn.modules.module._global_forward_hooks or nn.modules.module._global_forward_pre_hooks
    if hooked or torch.overrides.has_torch_function([x]):
        return False
    for name in makers + relus:
        layer = getattr(block, name)
        is_stock = type(layer) in ((nn.ReLU,) if name in relus else (nn.Conv2d, nn.BatchNorm2d))
        if not is_stock or layer._forward_hooks or layer._forward_pre_hooks or "forward" in vars(layer):
            return False
    return True
