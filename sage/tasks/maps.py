"""From maps on the canvas back to the original image."""

from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from sage.data import masks
from sage.data.warp import MASK_STRIDE, Warp
from sage.ops.resize import interpolation

PIXELS_AT_ONCE = 1 << 25


def picture_logits(logits: Tensor, warp: Warp) -> Tensor:
    """[N, H/4, W/4] mask logits without the padding, in float32."""
    width, height = (-(-length // MASK_STRIDE) for length in warp.extent)
    return logits[:, :height, :width].float()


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


def encode_masks(logits: Tensor, warp: Warp) -> list[dict]:
    """Run-length encode [N, H/4, W/4] logits at the original image's size.

    Only the window that holds a mask is enlarged, and only its edges leave the device.
    """
    if not len(logits):
        return []
    logits, (width, height) = picture_logits(logits, warp), warp.source
    columns, rows = stretch(warp, MASK_STRIDE, logits.device)
    # The columns and rows of the original that a positive cell reaches.
    reached = [(logits.amax(axis) > 0).float() @ w.T for axis, w in ((1, columns), (2, rows))]
    across, down = np.split((torch.cat(reached, 1) > 0).cpu().numpy(), [width], 1)
    # An accelerator would rather take many masks at once than a small window of each.
    step = 1 if logits.is_cpu else max(4 * PIXELS_AT_ONCE // (width * height), 1)
    edges = []
    for start in range(0, len(logits), step):
        part = slice(start, start + step)
        xs, ys = _span(across[part]), _span(down[part])
        inside = F.pad((columns[xs] @ logits[part].mT @ rows[ys].T > 0).view(torch.uint8), (1, 1))
        found = (inside[..., 1:] != inside[..., :-1]).nonzero().cpu().numpy()
        edges.append(found.T + np.array([[start], [xs.start], [ys.start]]))
    owners, x, y = np.hstack(edges)
    return masks.from_edges(owners, x * height + y, len(logits), warp.source)


def _span(reached: np.ndarray) -> slice:
    """From the first to the last place that any of [N, length] has; never empty."""
    places = np.flatnonzero(reached.any(0))
    return slice(int(places[0]), int(places[-1]) + 1) if len(places) else slice(0, 1)


def to_host(parts: list[Tensor]) -> np.ndarray:
    return torch.cat(parts).int().cpu().numpy()
