"""A linear layer and its ReLU, which cuBLAS applies as it writes the product."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Size, Tensor

from sage.ops.forms import Forms
from sage.ops.opaque import opaque


def plain(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.linear(x, weight, bias).relu()


def fused(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    rows = _Fused.apply(x.flatten(0, -2), weight.to(x.dtype), bias.to(x.dtype))
    return rows.unflatten(0, x.shape[:-1])


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        out = _forward(rows, weight, bias)
        ctx.save_for_backward(rows, weight, out)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple:  # type: ignore[override]
        rows, weight, out = ctx.saved_tensors
        grad = torch.ops.aten.threshold_backward(grad, out, 0)
        return grad @ weight, grad.T @ rows, grad.sum(0)


@opaque("rectified_linear", lambda rows, weight, bias: rows.new_empty(len(rows), len(weight)))
def _forward(rows: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return torch._addmm_activation(bias, rows, weight.T)


forms = Forms(
    "Rectified linear layer",
    plain,
    {"cuda": f"{__name__}:fused"},
    (Size([2, 5, 16]), Size([24, 16]), Size([24])),
)


def rectified_linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """`x` is in the working precision."""
    return forms.on(x.device)(x, weight, bias)
