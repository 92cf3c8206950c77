"""A timm transformer block, computed with less memory traffic than its own `forward` has."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sage.device.cpu import plain_attention_is_faster
from sage.models.layers import Block, LayerNorm
from sage.ops.rotary import rotate


class StreamNorm(LayerNorm):
    """Reads a float32 residual stream in bfloat16 under autocast. In float16 it could overflow."""

    def __init__(self, norm: nn.LayerNorm) -> None:
        super().__init__(norm.normalized_shape[0], norm.eps)
        self.weight, self.bias = norm.weight, norm.bias

    def forward(self, x: Tensor) -> Tensor:
        kind = x.device.type
        narrow = (
            torch.is_autocast_enabled(kind) and torch.get_autocast_dtype(kind) == torch.bfloat16
        )
        return super().forward(x.bfloat16() if narrow else x)


class VitBlock(Block):
    def __init__(self, block: Any) -> None:
        """`block` is a plain ViT's, DINOv2's or DINOv3's."""
        super().__init__()
        block.norm1, block.norm2 = StreamNorm(block.norm1), StreamNorm(block.norm2)
        self.block = block

    def forward(self, tokens: Tensor, rope: Tensor | None) -> Tensor:
        """`tokens` is [B, N, C], and `rope` is [B or 1, N, ...] rows of a `rotary_table`."""
        block = self.block
        tokens = _add(tokens, self._attend(block.norm1(tokens), rope), self._layer_scale(1))
        return _add(tokens, block.mlp(block.norm2(tokens)), self._layer_scale(2))

    def _attend(self, x: Tensor, rope: Tensor | None) -> Tensor:
        attention = self.block.attn
        joined = attention.qkv(x)
        if getattr(attention, "q_bias", None) is not None:
            bias = torch.cat([attention.q_bias, attention.k_bias, attention.v_bias])
            joined = joined + bias.to(joined.dtype)
        joined = joined.unflatten(-1, (3, attention.num_heads, -1))
        parts = joined.unbind(2) if rope is None else rotate(joined, rope)
        query, key, value = (part.transpose(1, 2) for part in parts)
        if plain_attention_is_faster(x):
            read = (query * attention.scale @ key.mT).softmax(-1) @ value
        else:
            read = F.scaled_dot_product_attention(query, key, value)
        return attention.proj(read.transpose(1, 2).flatten(2))

    def _layer_scale(self, branch: int) -> Tensor | None:
        layer = getattr(self.block, f"ls{branch}", None)
        return (
            getattr(self.block, f"gamma_{branch}")
            if layer is None
            else getattr(layer, "gamma", None)
        )


def _add(tokens: Tensor, branch: Tensor, scale: Tensor | None) -> Tensor:
    if scale is None:
        return tokens + branch
    with torch.autocast(tokens.device.type, enabled=False):  # which would widen a copy first
        return torch.addcmul(tokens, branch, scale)
