"""Scaled dot-product attention with an unbacked batch or length."""

import math
from typing import Any

import torch

from meta_overrides.unbacked import (
    OpKernel,
    Size,
    can_break_graph,
    defer_broadcast,
    defer_check,
    defer_equal_sizes,
    is_undecided,
    override,
)

__all__ = ["attention", "attention_with_any_heads"]


@override
def attention(
    original: OpKernel, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, *args: Any, **options: Any
) -> torch.Tensor:
    """The fused kernels refuse a length of 0. So a length that may be 0 gets the unfused one, as 0 does in eager."""
    if min(query.ndim, key.ndim, value.ndim) < 2:
        return original(query, key, value, *args, **options)
    batch_end = -3 if options.get("enable_gqa") else -2
    for left, right in ((query, key), (query, value), (key, value)):
        defer_broadcast(left.shape[:batch_end], right.shape[:batch_end], "Expected the batch sizes to broadcast")
    defer_equal_sizes(key.shape[-2:-1], value.shape[-2:-1], "Expected key and value to have the same length")
    if _must_be_unfused(query.size(-2), key.size(-2)):
        return _unfused_attention(query, key, value, *args, **options)
    return original(query, key, value, *args, **options)


@override
def attention_with_any_heads(
    original: OpKernel, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, *args: Any, **options: Any
) -> torch.Tensor:
    """The CPU's fused kernel divides by the number of heads, which for three dimensions is the batch size."""
    if query.device.type == "cpu" and query.ndim in (3, 4) and _must_be_unfused(query.size(-3)):
        return _unfused_attention(query, key, value, *args, **options)
    return original(query, key, value, *args, **options)


def _must_be_unfused(*sizes: Size) -> bool:
    """It takes memory for all scores. After a graph break, eager can pick a fused kernel for the real sizes."""
    if can_break_graph() or not any(is_undecided(size == 0) for size in sizes):
        return False
    if torch.backends.cuda.math_sdp_enabled():  # what sdpa_kernel() sets, for every device
        return True
    for size in sizes:
        defer_check(size > 0, "sdpa_kernel() allows only fused attention, which takes no empty input")
    return False


def _unfused_attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    **options: Any,
) -> torch.Tensor:
    torch._check(
        query.dtype == key.dtype == value.dtype, lambda: "Expected query, key, and value to have the same dtype"
    )
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        attn_mask = torch.zeros_like(attn_mask, dtype=query.dtype).masked_fill(~attn_mask, -math.inf)
    math_attention = torch.ops.aten._scaled_dot_product_attention_math
    return math_attention(query, key, value, attn_mask, dropout_p, is_causal, **options)[0]
