"""Deformable attention for CPUs, as a weighted sum of table rows.

`grid_sample` visits one channel at a time and stores every sample. `embedding_bag` adds up whole
rows with vector instructions and stores only their sum.
"""

from typing import Any

import torch
import torch.nn.functional as F
from scipy.sparse import csc_array
from torch import Tensor

from sage.ops.deformable.plans import following_plans
from sage.ops.grids import Shapes, to_maps


@torch.compiler.disable
def sample(value: Tensor, shapes: Shapes, locations: Tensor, weights: Tensor) -> Tensor:
    batch, _, heads, width = value.shape
    # A border of zeros, one cell before and two after, lets every corner be read unchecked.
    maps = to_maps(value.transpose(1, 2).flatten(0, 1), shapes)
    table = torch.cat([F.pad(level, (0, 0, 1, 2, 1, 2)).flatten(1, 2) for level in maps], 1)
    sums = _Bags.apply(table.float(), shapes, locations, weights)
    return sums.view(batch, heads, -1, width).transpose(1, 2).flatten(2).to(value.dtype)


attend = following_plans(sample)


class _Bags(torch.autograd.Function):
    """Inside, samples are laid out [B * heads, Q, levels * points], with the corner in front."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, shapes: Shapes, locations: Tensor, weights: Tensor) -> Any:
        points = weights.shape[-1]
        sides = torch.tensor(shapes, dtype=torch.int32).repeat_interleave(points, 0)
        heights, widths = sides.T.contiguous()
        cells = ((heights + 3) * (widths + 3))[::points]
        starts = (cells.cumsum(0) - cells).repeat_interleave(points)
        starts = (starts + torch.arange(len(table))[:, None, None] * table.shape[1]).int()

        left, fx, dx = _split(_by_head(locations[..., 0]), widths)
        top, fy, dy = _split(_by_head(locations[..., 1]), heights)
        first = top.mul_(widths + 3).add_(left).add_(starts)
        below = first + (widths + 3)
        rows = torch.cat([first, first + 1, below, below + 1], -1)

        weight = _by_head(weights)
        lower = weight * fy
        upper = weight - lower
        upper_right, lower_right = upper * fx, lower * fx
        shares = torch.cat([upper - upper_right, upper_right, lower - lower_right, lower_right], -1)

        ctx.save_for_backward(table, rows, shares, weight, fx, fy, dx, dy)
        ctx.shape = weights.shape
        rows, shares = rows.flatten(0, 1), shares.flatten(0, 1)
        return F.embedding_bag(rows, table.flatten(0, 1), mode="sum", per_sample_weights=shares)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:  # type: ignore[override]
        table, rows, shares, weight, fx, fy, dx, dy = ctx.saved_tensors
        grad, flat = grad.contiguous(), table.flatten(0, 1)
        offsets = torch.arange(0, rows.numel() + 1, rows.shape[-1], dtype=torch.int32)
        # SciPy scatters row by row; torch's own backward pass sorts every index first.
        spread = csc_array(
            (shares.view(-1).numpy(), rows.view(-1).numpy(), offsets.numpy()),
            shape=(len(flat), len(grad)),
        )
        table_grad = torch.from_numpy(spread @ grad.numpy()).view_as(table)

        bags = torch.arange(len(grad), dtype=torch.int32)[:, None].expand(-1, rows.shape[-1])
        dots = torch.ops.aten._embedding_bag_per_sample_weights_backward(
            grad, flat, rows.view(-1), offsets[:-1], bags.reshape(-1), 0
        )
        a, b, c, d = dots.view_as(rows).chunk(4, -1)
        upper, lower = torch.lerp(a, b, fx), torch.lerp(c, d, fx)
        x_grad = torch.lerp(b - a, d - c, fy).mul_(weight).mul_(dx)
        y_grad = (lower - upper).mul_(weight).mul_(dy)
        grads = [_by_query(g, ctx.shape) for g in (x_grad, y_grad, torch.lerp(upper, lower, fy))]
        return table_grad, None, torch.stack(grads[:2], -1), grads[2]


def _split(location: Tensor, cells: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The bordered map's cell before a location, the way to the next, and that way's slope."""
    exact = location.mul(cells).add_(0.5)
    held = torch.minimum(exact.nan_to_num(0).clamp_(min=0), cells + 1.0)
    cell = held.int()
    return cell, held.frac(), (held == exact) * cells.float()


def _by_head(samples: Tensor) -> Tensor:
    return samples.transpose(1, 2).contiguous().flatten(3).flatten(0, 1)


def _by_query(samples: Tensor, shape: torch.Size) -> Tensor:
    batch, queries, heads, levels, points = shape
    return samples.view(batch, heads, queries, levels, points).transpose(1, 2)
