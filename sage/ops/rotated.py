"""Rotated boxes: [..., 5] of centre x and y, width, height, and the angle in half turns.

The angle turns the x axis towards the y axis. A box equals itself turned by 1, and itself with its
sides swapped and turned by 1/2. Every function broadcasts over the leading dimensions.
"""

import math

import torch
from torch import Tensor

SMALLEST_SIDE = 1e-4
_TINY = 1e-12


def turn(x: Tensor, y: Tensor, angle: Tensor) -> tuple[Tensor, Tensor]:
    cos, sin = (math.pi * angle).cos(), (math.pi * angle).sin()
    return x * cos - y * sin, x * sin + y * cos


def corners(boxes: Tensor) -> Tensor:
    """[..., 4, 2], in the direction in which the angle grows."""
    x, y, width, height, angle = boxes[..., None].unbind(-2)
    across = torch.cat([-width, width, width, -width], -1) / 2
    down = torch.cat([-height, -height, height, height], -1) / 2
    across, down = turn(across, down, angle)
    return torch.stack([x + across, y + down], -1)


def rotated_iou(a: Tensor, b: Tensor) -> Tensor:
    """Exact, with no sort and no case for shared edges.

    In `b`'s frame `b` is upright, and clamping `a`'s outline to it gives the outline of their
    overlap. The area inside that is the integral of x dy along it, which each edge has in closed
    form.
    """
    a, b = torch.broadcast_tensors(a, b)
    x, y = turn(a[..., 0] - b[..., 0], a[..., 1] - b[..., 1], -b[..., 4])
    moved = torch.stack([x, y, a[..., 2], a[..., 3], a[..., 4] - b[..., 4]], -1)
    x, y = corners(moved).unbind(-1)
    next_x, next_y = (torch.cat([v[..., 1:], v[..., :1]], -1) for v in (x, y))
    right, bottom = b[..., 2:3] / 2, b[..., 3:4] / 2

    # The part of each edge that lies between b's top and bottom.
    start, end = _clamp(y, bottom), _clamp(next_y, bottom)
    rise = torch.where(next_y == y, 1, next_y - y)
    first, last = (torch.lerp(x, next_x, ((at - y) / rise).clamp(0, 1)) for at in (start, end))
    overlap = (_mean_clamped(first, last, right) * (end - start)).sum(-1)
    union = a[..., 2] * a[..., 3] + b[..., 2] * b[..., 3] - overlap
    return (overlap / union.clamp(min=_TINY)).clamp(0, 1)


def _clamp(value: Tensor, limit: Tensor) -> Tensor:
    return torch.maximum(torch.minimum(value, limit), -limit)


def _mean_clamped(a: Tensor, b: Tensor, limit: Tensor) -> Tensor:
    """The mean of `_clamp(x, limit)` as x runs from `a` to `b`."""
    low, high = torch.minimum(a, b), torch.maximum(a, b)
    first, last = _clamp(low, limit), _clamp(high, limit)
    within = (last - first).clamp(min=_TINY)  # not added: ONNX's optimiser takes it for 0
    above = (high - torch.maximum(low, limit)).clamp(min=0)
    below = (torch.minimum(high, -limit) - low).clamp(min=0)
    return (within * (first + last) / 2 + limit * (above - below)) / (within + above + below)


def rotated_l1(guess: Tensor, truth: Tensor) -> Tensor:
    """The L1 distance to `truth`, written with its long side as the width.

    The squarer it is, the more its angle counts modulo a quarter turn instead of a half.
    """
    long, short = truth[..., 2:4].amax(-1), truth[..., 2:4].amin(-1)
    gap = guess[..., 4] - truth[..., 4] - 0.5 * (truth[..., 3] > truth[..., 2])
    half = ((gap + 0.5) % 1 - 0.5).abs()
    angle = torch.lerp(half, torch.minimum(half, 0.5 - half), short / long.clamp(min=_TINY))
    centres = (guess[..., :2] - truth[..., :2]).abs().sum(-1)
    return centres + (guess[..., 2] - long).abs() + (guess[..., 3] - short).abs() + angle


def kld_loss(guess: Tensor, truth: Tensor) -> Tensor:
    """From 0 to 1: the Kullback-Leibler divergence of the boxes as Gaussians, squashed."""
    (guess_x, guess_y), (truth_x, truth_y) = (
        (boxes[..., 2:4].clamp(min=SMALLEST_SIDE).square() / 4).unbind(-1)
        for boxes in (guess, truth)
    )
    x, y = turn(truth[..., 0] - guess[..., 0], truth[..., 1] - guess[..., 1], -guess[..., 4])
    skew = (math.pi * (truth[..., 4] - guess[..., 4])).sin().square()
    along = (x.square() + torch.lerp(truth_x, truth_y, skew)) / guess_x
    across = (y.square() + torch.lerp(truth_y, truth_x, skew)) / guess_y
    divergence = (along + across + (guess_x / truth_x).log() + (guess_y / truth_y).log()) / 2 - 1
    return 1 - 1 / (1 + divergence.clamp(min=0).log1p())
