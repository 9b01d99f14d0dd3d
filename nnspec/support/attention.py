"""Attention and its masks."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def additive_mask(mask: Tensor, like: Tensor) -> Tensor:
    """Minus infinity where a bool mask is true. With it, a query that sees no key gives zeros and not NaN."""
    if mask.dtype != torch.bool:
        return mask.to(like.dtype)
    # ONNX has no such rule, and a NaN at a padded step would spread to the real ones.
    to_onnx = torch.compiler.is_exporting() and torch.onnx.is_in_onnx_export()
    return like.new_zeros(mask.shape).masked_fill(mask, torch.finfo(like.dtype).min if to_onnx else -math.inf)


def later_keys(query: Tensor, key: Tensor) -> Tensor:
    """[queries, keys], true where the key comes after the query."""
    steps = torch.arange(query.shape[-2], device=query.device)
    return torch.arange(key.shape[-2], device=query.device) > steps[:, None]


def causal_mask(query: Tensor, key: Tensor) -> Tensor:
    return additive_mask(later_keys(query, key), query)


def head_masks(mask: Tensor, query: Tensor, key: Tensor, heads: int) -> Tensor:
    """From [N, heads or 1, queries, keys] to the layout that nn.MultiheadAttention takes."""
    return additive_mask(mask, query).expand(-1, heads, query.shape[1], key.shape[1]).flatten(0, 1)


def attend_with_weights(
    attention: nn.MultiheadAttention,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    key_padding_mask: Tensor | None = None,
    average_attn_weights: bool = True,
) -> tuple[Tensor, Tensor]:
    """Takes additive masks. A query that sees no key gets weights of zero, where PyTorch's would be NaN."""
    heads = attention.num_heads
    mask = query.new_zeros(query.shape[0] * heads, query.shape[1], key.shape[1])
    if attn_mask is not None:
        mask = mask + attn_mask
    if key_padding_mask is not None:
        mask = mask + key_padding_mask.repeat_interleave(heads, dim=0)[:, None]
    blind = (mask <= torch.finfo(mask.dtype).min).all(dim=2, keepdim=True)
    output, weights = attention(
        query, key, value, attn_mask=mask.masked_fill(blind, 0), average_attn_weights=False
    )
    blind = blind.unflatten(0, (-1, heads))
    weights = weights.masked_fill(blind, 0)
    nothing = attention.out_proj(output.new_zeros(output.shape[2]))
    output = torch.where(blind.all(dim=1), nothing, output)
    return output, weights.mean(dim=1) if average_attn_weights else weights


class ScaledDotProductAttention(nn.Module):
    """F.scaled_dot_product_attention, with dropout in training alone and with masks that can be combined."""

    def __init__(
        self,
        dropout_p: float = 0.0,
        is_causal: bool = False,
        scale: float | None = None,
        enable_gqa: bool = False,
    ) -> None:
        super().__init__()
        self.dropout_p = dropout_p
        self.is_causal = is_causal
        self.scale = scale
        self.enable_gqa = enable_gqa

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attn_mask: Tensor | None = None,
        key_padding_mask: Tensor | None = None,
    ) -> Tensor:
        hidden = None
        if key_padding_mask is not None:
            hidden = key_padding_mask.reshape(key.shape[0], *[1] * (key.dim() - 2), key.shape[-2])
        if self.is_causal and (hidden is not None or attn_mask is not None):
            hidden = later_keys(query, key) if hidden is None else hidden | later_keys(query, key)
        if hidden is not None and attn_mask is not None:
            attn_mask = (
                attn_mask & ~hidden if attn_mask.dtype == torch.bool else attn_mask.where(~hidden, -math.inf)
            )
        elif hidden is not None:
            attn_mask = ~hidden
        return F.scaled_dot_product_attention(
            query,
            key,
            value,
            attn_mask,
            dropout_p=self.dropout_p if self.training else 0.0,
            is_causal=self.is_causal and attn_mask is None,
            scale=self.scale,
            enable_gqa=self.enable_gqa,
        )
