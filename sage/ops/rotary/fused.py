"""The rotary embedding as one Triton kernel, in place of six forward and eleven backward."""

from collections.abc import Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from sage.ops.opaque import opaque


@triton.jit(do_not_specialize=["table_rows"])
def _kernel(  # type: ignore[no-untyped-def]
    joined, query, key, value, table, table_rows,
    WIDTH: tl.constexpr, HEAD: tl.constexpr, BLOCK: tl.constexpr, BACKWARD: tl.constexpr,
):  # fmt: skip
    """For one token. Going backward, the data flows from the three parts into `joined`."""
    token, place = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    half: tl.constexpr = HEAD // 2
    low, live = place // half * HEAD + place % half, place < WIDTH // 2
    factors = table + token % table_rows * 2 * HEAD + place % half
    own_low, own_high = tl.load(factors), tl.load(factors + half)
    to_low, to_high = tl.load(factors + HEAD), tl.load(factors + HEAD + half)
    if BACKWARD:
        to_low, to_high = to_high, to_low
    for index in tl.static_range(3):
        source = joined + (3 * token + index) * WIDTH + low
        target = (query if index == 0 else key if index == 1 else value) + token * WIDTH + low
        if BACKWARD:
            source, target = target, source
        a, b = tl.load(source, live), tl.load(source + half, live)
        if index < 2:
            tl.store(target, a * own_low + b * to_low, live)
            tl.store(target + half, b * own_high + a * to_high, live)
        else:
            tl.store(target, a, live)
            tl.store(target + half, b, live)


def rotate(joined: Tensor, table: Tensor) -> tuple[Tensor, ...]:
    return _Rotate.apply(joined, table)


class _Rotate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, joined: Tensor, table: Tensor) -> tuple[Tensor, ...]:
        ctx.save_for_backward(table)
        return _forward(joined, table)

    @staticmethod
    def backward(ctx: Any, query: Tensor, key: Tensor, value: Tensor) -> tuple:  # type: ignore[override]
        return _backward(query, key, value, *ctx.saved_tensors), None


def _launch(joined: Tensor, parts: Sequence[Tensor], table: Tensor, backward: bool) -> None:
    images, tokens, _, heads, head = joined.shape
    _kernel[(images * tokens,)](
        *(tensor.contiguous() for tensor in (joined, *parts, table.float())),
        len(table) * tokens,
        WIDTH=heads * head,
        HEAD=head,
        BLOCK=triton.next_power_of_2(heads * head // 2),
        BACKWARD=backward,
        num_warps=2,
    )


def _empty_parts(joined: Tensor, table: Tensor) -> tuple:
    return tuple(joined.new_empty(*joined.shape[:2], *joined.shape[3:]) for _ in range(3))


def _empty_joined(query: Tensor, *unused: Tensor) -> Tensor:
    return query.new_empty(*query.shape[:2], 3, *query.shape[2:])


@opaque("rotary", _empty_parts)
def _forward(joined: Tensor, table: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    _launch(joined, parts := _empty_parts(joined, table), table, backward=False)
    return parts


@opaque("rotary_backward", _empty_joined)
def _backward(query: Tensor, key: Tensor, value: Tensor, table: Tensor) -> Tensor:
    _launch(joined := _empty_joined(query), (query, key, value), table, backward=True)
    return joined
