"""Deformable attention through mx-driving's fused Ascend operator."""

from itertools import accumulate

import mx_driving
import torch
from torch import Tensor

from sage.ops.constants import constant
from sage.ops.deformable import plain
from sage.ops.deformable.plans import following_plans
from sage.ops.grids import Shapes


def sample(value: Tensor, shapes: Shapes, locations: Tensor, weights: Tensor) -> Tensor:
    (heads, width), (levels, points) = value.shape[2:], weights.shape[3:]
    if heads > 8 or width > 256 or width % 8 or levels * points > 64:  # the operator's limits
        return plain.sample(value, shapes, locations, weights)
    starts = tuple(accumulate((h * w for h, w in shapes[:-1]), initial=0))
    sums = mx_driving.multi_scale_deformable_attn(
        value.float(),  # it has no bfloat16
        _integers(shapes, value.device),
        _integers(starts, value.device),
        locations,
        weights,
    )
    return sums.to(value.dtype)


attend = following_plans(sample)


@constant
def _integers(values: tuple, device: torch.device) -> Tensor:
    return torch.tensor(values, dtype=torch.int32).to(device)
