"""Attention for training on a CPU."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from nnspec.lowering.kernels.dropout import drop

_MOST_SCORES = 512 * 512
"""Past this many scores for each head, storing them costs more than PyTorch's blockwise kernel does."""


def attend_in_heads(*args: Any, **named: Any) -> tuple[Tensor, Tensor | None]:
    """The usual case of PyTorch's function, without its copies between layouts."""
    query, key, value, width, heads, weight, bias, bias_k, _, zeros, p, out_weight, out_bias = args
    if named["need_weights"] or named["use_separate_proj_weight"] or bias_k is not None or zeros:
        return F.multi_head_attention_forward(*args, **named)
    if query is key is value:
        parts: Sequence[Tensor] = F.linear(query.transpose(0, 1), weight, bias).chunk(3, dim=-1)
    else:
        biases = [None] * 3 if bias is None else bias.chunk(3)
        triples = zip((query, key, value), weight.chunk(3), biases, strict=True)
        parts = [F.linear(x.transpose(0, 1), part, offset) for x, part, offset in triples]
    q, k, v = (part.unflatten(-1, (heads, width // heads)).transpose(1, 2) for part in parts)
    # The module has turned both masks into numbers to add.
    mask, padding = named["attn_mask"], named["key_padding_mask"]
    causal = named["is_causal"] and padding is None
    if mask is not None and mask.dim() == 3:
        mask = mask.unflatten(0, (-1, heads))
    if padding is not None:
        mask = padding[:, None, None] if mask is None else mask + padding[:, None, None]
    mixed = attend(q, k, v, None if causal else mask, p if named["training"] else 0.0, causal)
    return F.linear(mixed.transpose(1, 2).flatten(2), out_weight, out_bias).transpose(0, 1), None


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """F.scaled_dot_product_attention, whose CPU kernel has no dropout and is slow in bf16."""
    steps, keys = query.shape[-2], key.shape[-2]
    if not dropout_p and (not torch.is_autocast_enabled("cpu") or steps * keys > _MOST_SCORES):
        with torch.autocast("cpu", enabled=False):
            q, k, v = query.float(), key.float(), value.float()
            mask = attn_mask if attn_mask is None or attn_mask.dtype == torch.bool else attn_mask.float()
            return F.scaled_dot_product_attention(
                q, k, v, mask, is_causal=is_causal, scale=scale, enable_gqa=enable_gqa
            )
    if enable_gqa:
        key, value = (x.repeat_interleave(query.shape[-3] // x.shape[-3], dim=-3) for x in (key, value))
    scores = (query * (query.shape[-1] ** -0.5 if scale is None else scale)) @ key.mT
    if is_causal:
        scores = scores + scores.new_full((steps, keys), -math.inf).triu(1)
    if attn_mask is None:
        return drop(scores.softmax(-1), dropout_p) @ value
    if attn_mask.dtype == torch.bool:
        attn_mask = scores.new_zeros(attn_mask.shape).masked_fill(~attn_mask, -math.inf)
    # A query that sees no key gives zeros, not NaN.
    sees = attn_mask.amax(-1, keepdim=True) > -math.inf
    shares = (scores + attn_mask.where(sees, 0).to(scores.dtype)).softmax(-1)
    return (drop(shares, dropout_p) @ value) * sees
