"""From a query's plan to the places and weights of its samples."""

import torch
from torch import Tensor

from sage.ops.forms import Form
from sage.ops.grids import Shapes, cell_sizes
from sage.ops.rotated import turn


def locate(shapes: Shapes, heads: int, reference: Tensor, plan: Tensor) -> tuple[Tensor, Tensor]:
    """[B, Q, heads, levels, points, 2] (x, y) as fractions of the map, and their weights."""
    samples = plan.shape[-1] // 3
    offsets, logits = plan.float().split([2 * samples, samples], -1)
    offsets = offsets.unflatten(-1, (heads, len(shapes), -1, 2))
    weights = logits.unflatten(-1, (heads, -1)).softmax(-1).unflatten(-1, (len(shapes), -1))
    reference = reference.detach().float()[..., None, None, None, :]
    if reference.shape[-1] == 2:
        unit = cell_sizes(shapes, plan.device)[:, None]
    else:
        unit = reference[..., 2:4] / (2 * weights.shape[-1])
    if reference.shape[-1] < 5:
        return torch.addcmul(reference[..., :2], offsets, unit), weights
    x, y = (offsets * unit).unbind(-1)
    return reference[..., :2] + torch.stack(turn(x, y, reference[..., 4]), -1), weights


def following_plans(sample: Form) -> Form:
    """A form of the operator, from a function that takes what `locate` gives."""

    def attend(value: Tensor, shapes: Shapes, reference: Tensor, plan: Tensor) -> Tensor:
        return sample(value, shapes, *locate(shapes, value.shape[2], reference, plan))

    return attend
