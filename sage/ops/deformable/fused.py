"""Deformable attention as a Triton kernel, from the queries' plans to the sums.

One program serves a few queries, for one head of one image. Places, weights and sums are float32.
"""

from itertools import accumulate
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from sage.ops.constants import constant
from sage.ops.grids import Shapes
from sage.ops.opaque import opaque

_HEADROOM = 16
"""Atomic adds bound the backward pass, and take half as long in float16. So a 16-bit value's
gradient is summed in that, scaled so that the largest term is this: 4,000 such fit in a sum."""


@triton.jit(do_not_specialize=["keys", "queries", "reference_stride"])  # one build for all sizes
def _kernel(  # type: ignore[no-untyped-def]
    value, levels, reference, plan, out, grad, unit, value_grad, plan_grad,
    keys, queries, reference_stride,
    HEADS: tl.constexpr, WIDTH: tl.constexpr, LEVELS: tl.constexpr, POINTS: tl.constexpr,
    COORDINATES: tl.constexpr, BLOCK_Q: tl.constexpr, BLOCK_D: tl.constexpr, BLOCK_S: tl.constexpr,
    BACKWARD: tl.constexpr,
):  # fmt: skip
    """Both passes visit the same corners. `value_grad` is summed in multiples of `unit`."""
    query = tl.program_id(0) * BLOCK_Q + tl.arange(0, BLOCK_Q)
    head, image = tl.program_id(1), tl.program_id(2).to(tl.int64)
    channel = tl.arange(0, BLOCK_D)[None, :]
    live = query < queries
    tile = live[:, None] & (channel < WIDTH)
    own = ((image * queries + query[:, None]) * HEADS + head) * WIDTH + channel
    origin = (image * keys * HEADS + head) * WIDTH
    samples: tl.constexpr = LEVELS * POINTS
    offsets = ((image * queries + query) * 3 * HEADS + 2 * head) * samples
    logits = offsets + (2 * HEADS - head) * samples

    box = reference + image * reference_stride + query * COORDINATES
    centre_x, centre_y = tl.load(box, live), tl.load(box + 1, live)
    if COORDINATES > 2:
        step_x, step_y = (
            tl.load(box + 2, live) / (2 * POINTS),
            tl.load(box + 3, live) / (2 * POINTS),
        )
    cos, sin = 1.0, 0.0
    if COORDINATES > 4:
        angle = tl.load(box + 4, live) * 3.141592653589793
        cos, sin = tl.cos(angle), tl.sin(angle)

    sample = tl.arange(0, BLOCK_S)[None, :]
    planned = live[:, None] & (sample < samples)
    table = tl.load(plan + logits[:, None] + sample, planned, other=-float("inf")).to(tl.float32)
    largest = tl.max(table, 1)
    log_mass = largest + tl.log(tl.sum(tl.exp(table - largest[:, None]), 1))

    total = tl.zeros((BLOCK_Q, BLOCK_D), tl.float32)
    if BACKWARD:
        total = tl.load(grad + own, tile, other=0.0).to(tl.float32)
        mean_dot = tl.sum(total * tl.load(out + own, tile, other=0.0), 1)
        scaled = total / tl.load(unit).to(tl.float32)

    for level in range(LEVELS):
        height, width = tl.load(levels + 3 * level), tl.load(levels + 3 * level + 1)
        start = tl.load(levels + 3 * level + 2)
        if COORDINATES == 2:
            step_x, step_y = 1.0 / width, 1.0 / height
        for point in range(POINTS):
            index = level * POINTS + point
            across = tl.load(plan + offsets + 2 * index, live).to(tl.float32) * step_x
            down = tl.load(plan + offsets + 2 * index + 1, live).to(tl.float32) * step_y
            weight = tl.exp(tl.load(plan + logits + index, live).to(tl.float32) - log_mass)
            x = (centre_x + across * cos - down * sin) * width - 0.5
            y = (centre_y + across * sin + down * cos) * height - 0.5
            d_weight, d_x, d_y = tl.zeros_like(x), tl.zeros_like(x), tl.zeros_like(x)
            for corner in tl.static_range(4):
                column, line = tl.floor(x) + corner % 2, tl.floor(y) + corner // 2
                share_x, share_y = 1 - tl.abs(x - column), 1 - tl.abs(y - line)
                inside = (column >= 0) & (column < width) & (line >= 0) & (line < height)
                key = start + line.to(tl.int32) * width + column.to(tl.int32)
                where = origin + (key * (HEADS * WIDTH))[:, None] + channel
                wanted = tile & inside[:, None]
                found = tl.load(value + where, wanted, other=0.0).to(tl.float32)
                share = (weight * share_x * share_y)[:, None]
                if BACKWARD:
                    term = (scaled * share).to(value_grad.dtype.element_ty)
                    tl.atomic_add(value_grad + where, term, wanted, sem="relaxed")
                    dot = tl.sum(total * found, 1)
                    d_weight += dot * share_x * share_y
                    d_x += dot * share_y * (2 * (corner % 2) - 1)
                    d_y += dot * share_x * (2 * (corner // 2) - 1)
                else:
                    total += found * share
            if BACKWARD:
                d_x, d_y = d_x * weight * width, d_y * weight * height
                tl.store(plan_grad + logits + index, weight * (d_weight - mean_dot), live)
                tl.store(plan_grad + offsets + 2 * index, (d_x * cos + d_y * sin) * step_x, live)
                tl.store(
                    plan_grad + offsets + 2 * index + 1, (d_y * cos - d_x * sin) * step_y, live
                )

    if not BACKWARD:
        tl.store(out + own, total, tile)


def attend(value: Tensor, shapes: Shapes, reference: Tensor, plan: Tensor) -> Tensor:
    return _Attend.apply(value, [side for shape in shapes for side in shape], reference, plan)


class _Attend(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, value: Tensor, sides: list[int], reference: Tensor, plan: Tensor) -> Any:
        out, ctx.sides = _forward(value, sides, reference, plan), sides
        ctx.save_for_backward(value, reference, plan, out)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple:  # type: ignore[override]
        value, reference, plan, out = ctx.saved_tensors
        largest = torch.linalg.vector_norm(grad, torch.inf)
        unit = (largest / _HEADROOM).clamp(min=torch.finfo(grad.dtype).tiny)
        sums, plan_grad = _backward(value, ctx.sides, reference, plan, out, grad, unit)
        return sums.to(value.dtype) * unit, None, None, plan_grad


def _constants(heads: int, width: int, levels: int, points: int) -> dict[str, int]:
    block = triton.next_power_of_2(width)
    return {
        "HEADS": heads,
        "WIDTH": width,
        "LEVELS": levels,
        "POINTS": points,
        "BLOCK_Q": max(256 // block, 1),  # eight numbers a thread, in one warp
        "BLOCK_D": block,
        "BLOCK_S": triton.next_power_of_2(levels * points),
    }


@constant
def _level_table(sides: tuple[int, ...], device: torch.device) -> Tensor:
    """[levels, 3]: height, width and first key."""
    heights, widths = sides[::2], sides[1::2]
    starts = accumulate((h * w for h, w in zip(heights, widths, strict=True)), initial=0)
    return torch.tensor(list(zip(heights, widths, starts, strict=False))).to(device, torch.int32)


def _launch(
    value: Tensor, sides: list[int], reference: Tensor, plan: Tensor, *rest: Tensor
) -> None:
    """`rest` is `out` and, going backward, the four tensors after it in the kernel's arguments."""
    (batch, keys, heads, width), queries, levels = value.shape, plan.shape[1], len(sides) // 2
    constants = _constants(heads, width, levels, plan.shape[2] // (3 * heads * levels))
    tensors = value, _level_table(tuple(sides), value.device), reference.float(), plan, *rest
    _kernel[triton.cdiv(queries, constants["BLOCK_Q"]), heads, batch](
        *(tensor.contiguous() for tensor in tensors),
        *[None] * (5 - len(rest)),
        keys,
        queries,
        queries * reference.shape[-1] if reference.ndim == 3 else 0,
        COORDINATES=reference.shape[-1],
        BACKWARD=len(rest) > 1,
        num_warps=1,
        **constants,
    )


def _empty_output(value: Tensor, sides: list[int], reference: Tensor, plan: Tensor) -> Tensor:
    return value.new_empty(*plan.shape[:2], value.shape[2] * value.shape[3])


def _empty_grads(
    value: Tensor, sides: list[int], reference: Tensor, plan: Tensor, *unused: Tensor
) -> tuple[Tensor, Tensor]:
    dtype = torch.float16 if value.dtype.itemsize == 2 else value.dtype
    return value.new_empty(value.shape, dtype=dtype), plan.new_empty(plan.shape)


@opaque("deformable_attention", _empty_output)
def _forward(value: Tensor, sides: list[int], reference: Tensor, plan: Tensor) -> Tensor:
    out = _empty_output(value, sides, reference, plan)
    _launch(value, sides, reference, plan, out)
    return out


@opaque("deformable_attention_backward", _empty_grads)
def _backward(
    value: Tensor,
    sides: list[int],
    reference: Tensor,
    plan: Tensor,
    out: Tensor,
    grad: Tensor,
    unit: Tensor,
) -> tuple[Tensor, Tensor]:
    sums, plan_grad = _empty_grads(value, sides, reference, plan)
    _launch(value, sides, reference, plan, out, grad, unit, sums.zero_(), plan_grad)
    return sums, plan_grad
