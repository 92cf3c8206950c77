"""Deformable attention as a Triton kernel, registered so that `torch.compile` can call it.

One program serves a block of queries, for one head of one image. Values may be bfloat16;
locations, weights and all sums are float32.
"""

from itertools import accumulate
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from sage.ops.constants import constant
from sage.ops.grids import Shapes


@triton.jit
def _kernel(  # type: ignore[no-untyped-def]
    value, levels, locations, weights, out, value_grad, location_grad, weight_grad, keys, queries,
    HEADS: tl.constexpr, WIDTH: tl.constexpr, LEVELS: tl.constexpr, POINTS: tl.constexpr,
    BLOCK_Q: tl.constexpr, BLOCK_D: tl.constexpr, BACKWARD: tl.constexpr,
):  # fmt: skip
    """Both passes visit the same corners. Going backward, `out` holds the output's gradient."""
    query = tl.program_id(0) * BLOCK_Q + tl.arange(0, BLOCK_Q)
    head = tl.program_id(1)
    image = tl.program_id(2).to(tl.int64)
    channel = tl.arange(0, BLOCK_D)[None, :]
    live = query < queries
    tile = live[:, None] & (channel < WIDTH)
    row = (image * queries + query) * HEADS + head
    origin = (image * keys * HEADS + head) * WIDTH

    if BACKWARD:
        total = tl.load(out + row[:, None] * WIDTH + channel, tile, other=0.0).to(tl.float32)
    else:
        total = tl.zeros((BLOCK_Q, BLOCK_D), tl.float32)

    for level in range(LEVELS):
        height = tl.load(levels + 3 * level)
        width = tl.load(levels + 3 * level + 1)
        start = tl.load(levels + 3 * level + 2)
        for point in range(POINTS):
            sample = (row * LEVELS + level) * POINTS + point
            x = tl.load(locations + 2 * sample, live, other=0.0) * width - 0.5
            y = tl.load(locations + 2 * sample + 1, live, other=0.0) * height - 0.5
            weight = tl.load(weights + sample, live, other=0.0)
            left = tl.floor(x)
            top = tl.floor(y)
            d_weight = tl.zeros((BLOCK_Q,), tl.float32)
            d_x = tl.zeros((BLOCK_Q,), tl.float32)
            d_y = tl.zeros((BLOCK_Q,), tl.float32)
            for corner in tl.static_range(4):
                column = left + corner % 2
                line = top + corner // 2
                share_x = 1 - tl.abs(x - column)
                share_y = 1 - tl.abs(y - line)
                inside = (column >= 0) & (column < width) & (line >= 0) & (line < height)
                key = start + line.to(tl.int32) * width + column.to(tl.int32)
                where = origin + (key * (HEADS * WIDTH))[:, None] + channel
                wanted = tile & inside[:, None]
                found = tl.load(value + where, wanted, other=0.0).to(tl.float32)
                share = (weight * share_x * share_y)[:, None]
                if BACKWARD:
                    tl.atomic_add(value_grad + where, total * share, wanted, sem="relaxed")
                    dot = tl.sum(total * found, 1)
                    d_weight += dot * share_x * share_y
                    d_x += dot * share_y * (2 * (corner % 2) - 1)
                    d_y += dot * share_x * (2 * (corner // 2) - 1)
                else:
                    total += found * share
            if BACKWARD:
                tl.store(weight_grad + sample, d_weight, live)
                tl.store(location_grad + 2 * sample, d_x * weight * width, live)
                tl.store(location_grad + 2 * sample + 1, d_y * weight * height, live)

    if not BACKWARD:
        tl.store(out + row[:, None] * WIDTH + channel, total.to(out.dtype.element_ty), tile)


def attend(value: Tensor, shapes: Shapes, locations: Tensor, weights: Tensor) -> Tensor:
    return _forward(value, [side for shape in shapes for side in shape], locations, weights)


def kernel_constants(heads: int, width: int, levels: int, points: int) -> dict[str, int]:
    block = triton.next_power_of_2(width)
    return {
        "HEADS": heads,
        "WIDTH": width,
        "LEVELS": levels,
        "POINTS": points,
        "BLOCK_Q": max(1024 // block, 2),  # eight numbers a thread, at four warps
        "BLOCK_D": block,
    }


@constant
def _level_table(sides: tuple[int, ...], device: torch.device) -> Tensor:
    """[levels, 3]: height, width and first key."""
    heights, widths = sides[::2], sides[1::2]
    starts = accumulate((h * w for h, w in zip(heights, widths, strict=True)), initial=0)
    return torch.tensor(list(zip(heights, widths, starts, strict=False))).to(device, torch.int32)


def _launch(
    value: Tensor, sides: list[int], locations: Tensor, weights: Tensor, out: Tensor, *grads: Tensor
) -> None:
    batch, keys, heads, width = value.shape
    _, queries, _, levels, points = weights.shape
    constants = kernel_constants(heads, width, levels, points)
    _kernel[triton.cdiv(queries, constants["BLOCK_Q"]), heads, batch](
        value.contiguous(),
        _level_table(tuple(sides), value.device),
        locations.contiguous(),
        weights.contiguous(),
        out.contiguous(),
        *(grads or (out, out, out)),
        keys,
        queries,
        BACKWARD=bool(grads),
        **constants,
    )


def _empty_output(value: Tensor, sides: list[int], locations: Tensor, weights: Tensor) -> Tensor:
    return value.new_empty(len(value), weights.shape[1], value.shape[2] * value.shape[3])


def _empty_grads(
    grad: Tensor, value: Tensor, sides: list[int], locations: Tensor, weights: Tensor
) -> list[Tensor]:
    return [t.new_empty(t.shape, dtype=torch.float32) for t in (value, locations, weights)]


@torch.library.custom_op("sage::deformable_attention", mutates_args=())
def _forward(value: Tensor, sides: list[int], locations: Tensor, weights: Tensor) -> Tensor:
    out = _empty_output(value, sides, locations, weights)
    _launch(value, sides, locations, weights, out)
    return out


@torch.library.custom_op("sage::deformable_attention_backward", mutates_args=())
def _backward(
    grad: Tensor, value: Tensor, sides: list[int], locations: Tensor, weights: Tensor
) -> list[Tensor]:
    grads = _empty_grads(grad, value, sides, locations, weights)
    grads[0].zero_()
    _launch(value, sides, locations, weights, grad, *grads)
    return grads


def _remember(ctx: Any, inputs: tuple, output: Tensor) -> None:
    value, ctx.sides, locations, weights = inputs
    ctx.save_for_backward(value, locations, weights)


def _differentiate(ctx: Any, grad: Tensor) -> tuple:
    value, locations, weights = ctx.saved_tensors
    value_grad, location_grad, weight_grad = _backward(grad, value, ctx.sides, locations, weights)
    return value_grad.to(value.dtype), None, location_grad, weight_grad


_forward.register_fake(_empty_output)
_backward.register_fake(_empty_grads)
_forward.register_autograd(_differentiate, setup_context=_remember)
