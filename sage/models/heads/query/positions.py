"""Sine encodings of places on the canvas."""

import math

import torch
from torch import Tensor

from sage.ops.constants import constant
from sage.ops.grids import Shapes, cell_centres


def sine(coordinates: Tensor, width: int) -> Tensor:
    """[..., n] fractions of the canvas to [..., n * width]."""
    frequencies, phases = _waves(width, coordinates.device)
    return torch.addcmul(phases, coordinates[..., None], frequencies).sin().flatten(-2)


@constant
def _waves(width: int, device: torch.device) -> Tensor:
    index = torch.arange(width, device=device)
    frequencies = 2 * math.pi * torch.exp((index - index % 2) * (-math.log(10000) / width))
    return torch.stack([frequencies, index % 2 * (math.pi / 2)])


@constant
def token_levels(shapes: Shapes, device: torch.device) -> Tensor:
    """[K]: the level that each token is on."""
    return torch.cat([torch.full((h * w,), i, device=device) for i, (h, w) in enumerate(shapes)])


@constant
def anchors(shapes: Shapes, device: torch.device) -> Tensor:
    """[K, 4]: a cxcywh box on each token, twice as large on each coarser level."""
    sides = 0.05 * 2.0 ** token_levels(shapes, device)
    return torch.cat([cell_centres(shapes, device), sides[:, None].expand(-1, 2)], -1)
