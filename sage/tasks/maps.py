"""From maps on the canvas back to the original image."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from sage.data.warp import MASK_STRIDE, Warp
from sage.ops.resize import interpolation

PIXELS_AT_ONCE = 1 << 25


def picture_logits(masks: Tensor, warp: Warp) -> Tensor:
    """[N, H/4, W/4] mask logits without the padding, in float32."""
    width, height = (-(-length // MASK_STRIDE) for length in warp.extent)
    return masks[:, :height, :width].float()


def stretch(warp: Warp, stride: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Matrices that take the scaled image's columns and rows, at `stride`, to the original's."""
    columns, rows = (
        interpolation(scaled / stride, length, device)
        for scaled, length in zip(warp.scaled, warp.source, strict=True)
    )
    return columns, rows


def strips(maps: Tensor, warp: Warp, stride: int) -> Iterator[Tensor]:
    """[N, h, w] maps at the original image's size, as [rows, W, N] strips from top to bottom."""
    columns, rows = stretch(warp, stride, maps.device)
    lines = maps.permute(1, 2, 0).flatten(1)
    for part in rows.split(max(PIXELS_AT_ONCE // (len(maps) * len(columns)), 1)):
        yield columns @ (part @ lines).unflatten(1, (-1, len(maps)))


def to_host(parts: list[Tensor]) -> np.ndarray:
    return torch.cat(parts).int().cpu().numpy()
