"""Deformable attention from standard operators: runs everywhere, and checks the other forms."""

import torch.nn.functional as F
from torch import Tensor

from sage.ops.deformable.plans import following_plans
from sage.ops.grids import Shapes, to_maps


def sample(value: Tensor, shapes: Shapes, locations: Tensor, weights: Tensor) -> Tensor:
    batch, queries = weights.shape[:2]
    # float32 throughout: an NPU has no bfloat16 grid_sample.
    maps = to_maps(value.float().transpose(1, 2).flatten(0, 1), shapes)
    grids = (2 * locations - 1).transpose(1, 2).flatten(0, 1).unbind(2)
    shares = weights.transpose(1, 2).flatten(0, 1).unbind(2)
    levels = [
        (F.grid_sample(level.permute(0, 3, 1, 2), grid, align_corners=False) * share[:, None]).sum(
            3
        )
        for level, grid, share in zip(maps, grids, shares, strict=True)
    ]
    total = sum(levels[1:], levels[0])  # [B * heads, D, Q]
    return total.reshape(batch, -1, queries).transpose(1, 2).to(value.dtype)


attend = following_plans(sample)
