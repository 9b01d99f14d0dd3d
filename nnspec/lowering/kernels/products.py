"""Matrix products, and which library computes them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from threading import Lock
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

LARGE_PRODUCT = 2_000_000
"""Multiply-accumulates from which oneDNN makes up for its slower start."""
_PRODUCTS = (torch.ops.aten.mm.default, torch.ops.aten.addmm.default, torch.ops.aten.bmm.default)
_SETTINGS = cast(Any, torch.backends.mkldnn).matmul


def affine(layer: nn.Linear, x: Tensor, dtype: str) -> Tensor:
    kind = getattr(torch, dtype)
    return F.linear(x.to(kind), layer.weight.to(kind), None if layer.bias is None else layer.bias.to(kind))


class _ThroughOneDNN:
    """Inside, fp32 products go to oneDNN and not to MKL, in every thread, until the last one has left."""

    def __init__(self) -> None:
        self._lock, self.entered, self._before = Lock(), 0, ""

    def __enter__(self) -> None:
        with self._lock:
            if not self.entered:
                self._before, _SETTINGS.fp32_precision = _SETTINGS.fp32_precision, "bf16"
            self.entered += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self.entered -= 1
            if not self.entered:
                _SETTINGS.fp32_precision = self._before


_THROUGH_ONEDNN = _ThroughOneDNN()


@cache
def through_onednn() -> AbstractContextManager[None]:
    """PyTorch hands oneDNN an fp32 product only with leave to round it to bf16.

    oneDNN takes that leave only on processors with matrix units, to which a run may have moved.
    """
    x = torch.full((256, 256), 1 + 2**-20)
    with _THROUGH_ONEDNN, torch.autocast("cpu", enabled=False):
        is_exact = torch.equal(x @ torch.eye(256), x)
    return _THROUGH_ONEDNN if is_exact else nullcontext()


def quickest(operator: Any, arguments: Sequence[Any]) -> Callable[..., Any]:
    """What to call for an operator that will always get such arguments."""
    is_rerouted = operator in _PRODUCTS and _THROUGH_ONEDNN.entered
    is_small = is_rerouted and arguments[-2].numel() * arguments[-1].shape[-1] < LARGE_PRODUCT
    return partial(_through_mkl, operator._op) if is_small else cast(Callable[..., Any], operator._op)


def _through_mkl(call: Callable[..., Tensor], *arguments: Any, **named: Any) -> Tensor:
    torch._C._set_fp32_precision_setter("mkldnn", "matmul", "ieee")
    result = call(*arguments, **named)
    torch._C._set_fp32_precision_setter("mkldnn", "matmul", "bf16")
    return result
