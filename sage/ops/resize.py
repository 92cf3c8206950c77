"""Resizing as two matrix products.

Unlike `F.interpolate`, the backward pass needs no atomic adds, bfloat16 stays bfloat16, and
antialiased bicubic does not fall back to the host on an NPU.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from sage.ops.constants import constant


def bilinear(maps: Tensor, shape: tuple[int, int]) -> Tensor:
    """Resize [B, H, W, C] maps as `F.interpolate(mode="bilinear")` does."""
    if tuple(maps.shape[1:3]) == shape:
        return maps
    rows = _linear_weights(maps.shape[1], shape[0], maps.device, maps.dtype)
    columns = _linear_weights(maps.shape[2], shape[1], maps.device, maps.dtype)
    return _apply(maps, rows, columns)


def bicubic(maps: Tensor, shape: tuple[int, int]) -> Tensor:
    """Resize [B, H, W, C] maps as `F.interpolate(mode="bicubic", antialias=True)` does."""
    rows = _cubic_weights(maps.shape[1], shape[0], maps.device)
    columns = _cubic_weights(maps.shape[2], shape[1], maps.device)
    return _apply(maps, rows, columns)


def _apply(maps: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    batch, height, width, channels = maps.shape
    lines = maps.reshape(batch * height, width, channels)
    wide = torch.bmm(columns.expand(lines.shape[0], -1, -1), lines).view(batch, height, -1)
    return torch.bmm(rows.expand(batch, -1, -1), wide).view(batch, len(rows), -1, channels)


def interpolation(span: float, new: int, device: torch.device) -> Tensor:
    """[new, ceil(span)]: stretches the first `span` cells of a row, linearly, over `new` cells."""
    old = math.ceil(span)
    source = ((torch.arange(new, device=device) + 0.5) * (span / new) - 0.5).clamp(0, old - 1)
    return (1 - (source[:, None] - torch.arange(old, device=device)).abs()).clamp(min=0)


@constant
def _linear_weights(old: int, new: int, device: torch.device, dtype: torch.dtype) -> Tensor:
    return interpolation(old, new, device).to(dtype)


@constant
def _cubic_weights(old: int, new: int, device: torch.device) -> Tensor:
    identity = torch.eye(old)[None, None]
    return F.interpolate(identity, (new, old), mode="bicubic", antialias=True)[0, 0].to(device)
