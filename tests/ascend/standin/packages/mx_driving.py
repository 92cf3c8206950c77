"""Stands in for mx-driving, and refuses what its documents rule out."""

import torch

from sage.ops.deformable import plain
from tests.ascend.standin.tensors import Fused

calls = 0


def multi_scale_deformable_attn(value, shapes, starts, locations, weights, /):
    global calls
    calls += 1
    return Fused.apply(_attend, value, shapes, starts, locations, weights)


def _attend(value, shapes, starts, locations, weights):
    batch, keys, heads, width = value.shape
    _, queries, _, levels, points = weights.shape
    assert value.dtype in (torch.float32, torch.float16), f"no {value.dtype}"
    assert value.numel() and weights.numel(), "no empty inputs"
    assert heads <= 8 and width <= 256 and width % 8 == 0 and levels * points <= 64
    assert locations.shape == (batch, queries, heads, levels, points, 2)
    assert shapes.shape == (levels, 2)
    cells = shapes.prod(1)
    assert cells.sum() == keys and starts.tolist() == (cells.cumsum(0) - cells).tolist()
    sides = tuple(map(tuple, shapes.tolist()))
    return plain.sample(value, sides, locations.type_as(value), weights.type_as(value))
