"""Group normalisation as Triton kernels.

PyTorch's own transposes the map both ways, and gives each image's group to one block of threads,
which leaves most of a GPU idle. Here each pass sums every channel over strips of the map, joins
the sums into a few factors a channel, and applies those.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from sage.ops.opaque import opaque

_EPSILON = tl.constexpr(1e-5)
# An image's factors, each a row of [FACTORS, C]: y = SCALE x + SHIFT, and going backward,
# dx = SCALE dy + SLOPE x + OFFSET.
_SCALE, _SHIFT, _MEAN, _RSTD, _FACTORS = map(tl.constexpr, range(5))
_SLOPE, _OFFSET, _WEIGHT_GRAD, _BIAS_GRAD = map(tl.constexpr, range(4))
_STRIPS, _ROWS, _CHANNELS = map(tl.constexpr, (256, 32, 64))


@triton.jit(do_not_specialize=["cells"])
def _visit(  # type: ignore[no-untyped-def]
    maps, grad, factors, more, out, cells, width,
    SUM: tl.constexpr, BACKWARD: tl.constexpr, RECTIFY: tl.constexpr,
):  # fmt: skip
    """Over one strip of some channels of an image: two sums for each channel, or the result."""
    strip, strips, image = tl.program_id(1), tl.num_programs(1), tl.program_id(2).to(tl.int64)
    channel = tl.program_id(0) * _CHANNELS + tl.arange(0, _CHANNELS)[None, :]
    present, own = channel < width, image * _FACTORS * width + channel
    if BACKWARD or not SUM:
        scale = tl.load(factors + own + _SCALE * width, present)
        shift = tl.load(factors + own + _SHIFT * width, present)
    if BACKWARD and not SUM:
        slope = tl.load(more + own + _SLOPE * width, present)
        offset = tl.load(more + own + _OFFSET * width, present)
    first = tl.zeros((_ROWS, _CHANNELS), tl.float32)
    second = tl.zeros((_ROWS, _CHANNELS), tl.float32)
    for start in range(strip * _ROWS, cells, strips * _ROWS):
        cell = start + tl.arange(0, _ROWS)[:, None]
        where, live = (image * cells + cell) * width + channel, present & (cell < cells)
        x = tl.load(maps + where, live, other=0.0).to(tl.float32)
        term = x
        if BACKWARD:
            term = tl.load(grad + where, live, other=0.0).to(tl.float32)
            if RECTIFY:
                term = tl.where(scale * x + shift > 0, term, 0.0)
        if SUM:
            first += term
            second += term * x
        elif BACKWARD:
            tl.store(out + where, scale * term + slope * x + offset, live)
        else:
            y = scale * x + shift
            tl.store(out + where, tl.where(y < 0, 0.0, y) if RECTIFY else y, live)
    if SUM:
        sums = out + (image * strips + strip) * 2 * width + channel
        tl.store(sums, tl.sum(first, 0, keep_dims=True), present)
        tl.store(sums + width, tl.sum(second, 0, keep_dims=True), present)


@triton.jit(do_not_specialize=["cells", "width", "strips", "members"])
def _join(  # type: ignore[no-untyped-def]
    sums, weight, bias, factors, more, cells, width, strips, members,
    BLOCK: tl.constexpr, BACKWARD: tl.constexpr,
):  # fmt: skip
    """From the strips' sums to the factors of one group of one image."""
    image, member, strip = tl.program_id(1), tl.arange(0, BLOCK), tl.arange(0, _STRIPS)[:, None]
    channel, present = tl.program_id(0) * members + member, member < members
    where, live = sums + (image * strips + strip) * 2 * width + channel, present & (strip < strips)
    first = tl.sum(tl.load(where, live, other=0.0), 0)
    second = tl.sum(tl.load(where + width, live, other=0.0), 0)
    gain = tl.load(weight + channel, present, other=0.0)
    own, share = image * _FACTORS * width + channel, 1.0 / cells / members
    if BACKWARD:
        mean = tl.load(factors + own + _MEAN * width, present, other=0.0)
        rstd = tl.load(factors + own + _RSTD * width, present, other=0.0)
        weight_grad = (second - mean * first) * rstd
        slope = -tl.sum(gain * weight_grad) * share * rstd * rstd
        offset = -slope * mean - tl.sum(gain * first) * share * rstd
        tl.store(more + own + _SLOPE * width, slope, present)
        tl.store(more + own + _OFFSET * width, offset, present)
        tl.store(more + own + _WEIGHT_GRAD * width, weight_grad, present)
        tl.store(more + own + _BIAS_GRAD * width, first, present)
    else:
        mean = tl.sum(first) * share
        rstd = tl.rsqrt(tl.maximum(tl.sum(second) * share - mean * mean, 0.0) + _EPSILON)
        shift = tl.load(bias + channel, present) - mean * rstd * gain
        tl.store(factors + own + _SCALE * width, rstd * gain, present)
        tl.store(factors + own + _SHIFT * width, shift, present)
        tl.store(factors + own + _MEAN * width, mean, present)
        tl.store(factors + own + _RSTD * width, rstd, present)


def normalise(maps: Tensor, weight: Tensor, bias: Tensor, groups: int, rectify: bool) -> Tensor:
    return _Normalise.apply(maps.contiguous(), weight.float(), bias.float(), groups, rectify)


class _Normalise(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, maps: Tensor, weight: Tensor, bias: Tensor, groups: int, rectify: bool
    ) -> Tensor:
        out, factors = _forward(maps, weight, bias, groups, rectify)
        ctx.options = groups, rectify
        ctx.save_for_backward(maps, weight, factors)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple:  # type: ignore[override]
        maps, weight, factors = ctx.saved_tensors
        maps_grad, more = _backward(maps, weight, *ctx.options, grad, factors)
        return maps_grad, *more[:, -2:].sum(0).unbind(), None, None


def _launch(
    maps: Tensor, weight: Tensor, bias: Tensor, groups: int, rectify: bool, *earlier: Tensor
) -> tuple[Tensor, Tensor]:
    """`earlier` is given going backward: the output's gradient, and the forward pass's factors."""
    out, made = _empty(maps)
    grad, factors = earlier or (maps, made)
    images, cells, width = len(maps), maps.shape[1] * maps.shape[2], maps.shape[3]
    strips, members = min(triton.cdiv(cells, 4 * _ROWS.value), _STRIPS.value), width // groups
    sums, backward = made.new_empty(images, strips, 2, width), bool(earlier)
    read = maps.contiguous(), grad.contiguous(), factors, made
    columns = triton.cdiv(width, _CHANNELS.value)
    _visit[columns, strips, images](*read, sums, cells, width, True, backward, rectify)
    _join[groups, images](
        *(sums, weight, bias, factors, made, cells, width, strips, members),
        BLOCK=triton.next_power_of_2(members),
        BACKWARD=backward,
    )
    strips = triton.cdiv(cells, 4 * _ROWS.value)  # with no sums to join, more are better
    _visit[columns, min(strips, 2048), images](*read, out, cells, width, False, backward, rectify)
    return out, made


def _empty(maps: Tensor, *unused: object) -> tuple[Tensor, Tensor]:
    shape = len(maps), _FACTORS.value, maps.shape[3]
    return maps.new_empty(maps.shape), maps.new_empty(shape, dtype=torch.float32)


@opaque("group_norm", _empty)
def _forward(
    maps: Tensor, weight: Tensor, bias: Tensor, groups: int, rectify: bool
) -> tuple[Tensor, Tensor]:
    return _launch(maps, weight, bias, groups, rectify)


@opaque("group_norm_backward", _empty)
def _backward(
    maps: Tensor, weight: Tensor, groups: int, rectify: bool, grad: Tensor, factors: Tensor
) -> tuple[Tensor, Tensor]:
    return _launch(maps, weight, weight, groups, rectify, grad, factors)
