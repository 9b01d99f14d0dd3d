"""Brings the faster kernels into PyTorch's composite layers, whose insides the Graph does not list."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from nnspec.lowering.kernels.attention import attend, attend_in_heads
from nnspec.lowering.kernels.dropout import drop
from nnspec.lowering.kernels.recurrence import UNROLLED

_FASTER: dict[Any, Callable[..., Any]] = {
    F.dropout: drop,
    F.scaled_dot_product_attention: attend,
    F.multi_head_attention_forward: attend_in_heads,
    **UNROLLED,
}


class Inside(TorchFunctionMode):
    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        return _FASTER.get(func, func)(*args, **(kwargs or {}))
