"""Feature maps as token sequences. A map is [B, H, W, C]; a pyramid's tokens are [B, K, C]."""

import torch
from torch import Tensor

from sage.ops.constants import constant

Shapes = tuple[tuple[int, int], ...]
"""The (height, width) of each level of a pyramid, finest first."""


def to_tokens(maps: list[Tensor]) -> tuple[Tensor, Shapes]:
    shapes = tuple((level.shape[1], level.shape[2]) for level in maps)
    return torch.cat([level.flatten(1, 2) for level in maps], 1), shapes


def to_maps(tokens: Tensor, shapes: Shapes) -> list[Tensor]:
    levels = tokens.split([height * width for height, width in shapes], 1)
    return [level.unflatten(1, shape) for level, shape in zip(levels, shapes, strict=True)]


@constant
def cell_sizes(shapes: Shapes, device: torch.device) -> Tensor:
    """[levels, 2]: the (width, height) of a cell, as a fraction of the canvas."""
    sides = [torch.full((), 1 / side, device=device) for shape in shapes for side in shape[::-1]]
    return torch.stack(sides).view(-1, 2)


@constant
def cell_centres(shapes: Shapes, device: torch.device) -> Tensor:
    """[K, 2]: each token's (x, y), as a fraction of the canvas."""
    levels = []
    for height, width in shapes:
        x = (torch.arange(width, device=device) + 0.5) / width
        y = (torch.arange(height, device=device) + 0.5) / height
        levels.append(torch.stack(torch.meshgrid(x, y, indexing="xy"), -1).flatten(0, 1))
    return torch.cat(levels)


def picture_cells(extents: Tensor, shape: tuple[int, int]) -> Tensor:
    """[B, H, W]: which cells show some of the picture, rather than padding alone.

    `extents` is [B, 2]: each picture's (width, height), as a fraction of the canvas.
    """
    columns, rows = (_cell_starts(cells, extents.device) for cells in shape[::-1])
    return (rows < extents[:, 1:])[:, :, None] & (columns < extents[:, :1])[:, None, :]


@constant
def _cell_starts(cells: int, device: torch.device) -> Tensor:
    # The margin keeps a rounding error from claiming the first cell of padding.
    return (torch.arange(cells, device=device) + 1e-3) / cells


def take(rows: Tensor, index: Tensor) -> Tensor:
    """rows[..., index[..., i], :] for [..., K, C] rows and a [..., N] index."""
    return rows.gather(-2, index[..., None].expand(*index.shape, rows.shape[-1]))
