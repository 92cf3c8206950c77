"""Layers that the backbone and the heads share. Maps are [B, H, W, C] throughout."""

import math
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from sage.ops import resize
from sage.ops.deformable import deformable_attention
from sage.ops.grids import Shapes
from sage.ops.group_norm import group_norm


class Block(nn.Module):
    """A unit of work with fixed shapes and no side effects.

    The engine may compile it, or recompute it in the backward pass to save memory.
    """

    recompute = False
    worth_compiling = True
    """Not where convolutions and group norms leave nothing to fuse."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self.recompute and torch.is_grad_enabled():
            return checkpoint(
                super().__call__, *args, use_reentrant=False, preserve_rng_state=False, **kwargs
            )
        return super().__call__(*args, **kwargs)


class Scheduled(nn.Module):
    """A module that follows the run's clock, through buffers that a replayed graph can read."""

    def set_progress(self, progress: float) -> None:
        """`progress` is the step over the total number of steps."""
        raise NotImplementedError

    def curves(self) -> dict[str, Callable[[float], float]]:
        """Its schedules by name, as functions of the progress, for the report."""
        return {}


class ExactLinear(nn.Linear):
    """Stays in float32 under autocast."""

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            return super().forward(x.float())


class LayerNorm(nn.LayerNorm):
    """For a stream in the working precision, which autocast would widen to float32."""

    def forward(self, x: Tensor) -> Tensor:
        weight, bias = self.weight.to(x.dtype), self.bias.to(x.dtype)
        with torch.autocast(x.device.type, enabled=False):
            return F.layer_norm(x, self.normalized_shape, weight, bias, self.eps)


def standardised(x: Tensor) -> Tensor:
    """`LayerNorm` for what only linear layers read. They can learn its gain and shift themselves,
    whose gradients would take most of its time."""
    with torch.autocast(x.device.type, enabled=False):
        if x.requires_grad and torch.compiler.is_compiling():
            return _Standardise.apply(x)
        return F.layer_norm(x, x.shape[-1:])


class _Standardise(torch.autograd.Function):
    """Keeps its output, as the next layer does anyway, and not its input. Slow uncompiled."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        out, _, rstd = torch.native_layer_norm(x, x.shape[-1:], None, None, 1e-5)
        ctx.save_for_backward(out, rstd)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:  # type: ignore[override]
        out, rstd = ctx.saved_tensors
        centred = grad - grad.float().mean(-1, keepdim=True)
        along = (grad.float() * out).mean(-1, keepdim=True)
        return ((centred - along * out) * rstd).to(grad.dtype)


class GroupNorm(nn.GroupNorm):
    """Up to 32 groups of at least four channels; keeps its input's dtype."""

    def __init__(self, width: int, rectify: bool = False) -> None:
        super().__init__(math.gcd(32, max(width // 4, 1)), width)
        self.rectify = rectify

    def forward(self, x: Tensor) -> Tensor:
        return group_norm(x, self.weight, self.bias, self.num_groups, self.rectify)


class RectifiedBatchNorm(nn.BatchNorm2d):
    def forward(self, x: Tensor) -> Tensor:
        return channels_last(super().forward(channels_first(x))).relu()


RECTIFIED_NORMS: dict[str, Callable[[int], nn.Module]] = {
    "group": partial(GroupNorm, rectify=True),
    "batch": RectifiedBatchNorm,
}


class Conv(nn.Conv2d):
    """A convolution that, at stride 1, keeps its input's size."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        stride: int = 1,
        kernel: Any = 3,
        dilation: int = 1,
        **options: Any,
    ) -> None:
        sides = (kernel, kernel) if isinstance(kernel, int) else kernel
        padding = dilation * (sides[0] // 2), dilation * (sides[1] // 2)
        super().__init__(inputs, outputs, kernel, stride, padding, dilation, **options)

    def forward(self, x: Tensor) -> Tensor:
        if x.is_cpu and self.groups > 1 and self.dilation != (1, 1):
            return self._interleaved(x, self.dilation[0])
        return channels_last(super().forward(channels_first(x.contiguous())))

    def _interleaved(self, x: Tensor, gap: int) -> Tensor:
        """A dilated convolution is a plain one on each of its input's interleaved grids. oneDNN's
        own depthwise form is slow, and in bfloat16 reads uninitialised memory into its gradient."""
        _, height, width, _ = x.shape
        padded = F.pad(x, (0, 0, 0, -width % gap, 0, -height % gap))
        grids = padded.unflatten(1, (-1, gap)).unflatten(3, (-1, gap)).permute(0, 2, 4, 1, 3, 5)
        maps = channels_first(grids.flatten(0, 2).contiguous())
        maps = channels_last(F.conv2d(maps, self.weight, self.bias, 1, "same", 1, self.groups))
        woven = maps.unflatten(0, (-1, gap, gap)).permute(0, 3, 1, 4, 2, 5)
        return woven.flatten(3, 4).flatten(1, 2)[:, :height, :width]


def conv_unit(inputs: int, outputs: int, norm: str, kernel: int = 3, **options: Any) -> nn.Module:
    """Convolution, normalisation and ReLU."""
    if kernel == 1:
        return nn.Sequential(nn.Linear(inputs, outputs, bias=False), RECTIFIED_NORMS[norm](outputs))
    conv = Conv(inputs, outputs, kernel=kernel, bias=False, **options)
    return nn.Sequential(conv, RECTIFIED_NORMS[norm](outputs))


def resized_like(maps: Tensor, other: Tensor) -> Tensor:
    return resize.bilinear(maps, (other.shape[1], other.shape[2]))


def unfold(maps: Tensor, factor: int = 2) -> Tensor:
    """[B, H, W, factor * factor * C] to [B, factor * H, factor * W, C]."""
    return maps.unflatten(-1, (factor, factor, -1)).transpose(2, 3).flatten(3, 4).flatten(1, 2)


def channels_first(maps: Tensor) -> Tensor:
    return maps.permute(0, 3, 1, 2)


def channels_last(maps: Tensor) -> Tensor:
    return maps.permute(0, 2, 3, 1)


def mlp(*widths: int) -> nn.Sequential:
    layers = [part for pair in pairwise(widths) for part in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


def zeroed(layer: Any) -> Any:
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


class DeformableAttention(nn.Module):
    """Each query reads a few points of each level, around its reference."""

    POINTS = 4

    def __init__(self, width: int, heads: int, levels: int, value_width: int | None = None) -> None:
        super().__init__()
        value_width = value_width or width
        self.heads = heads
        self.plan = zeroed(nn.Linear(width, 3 * heads * levels * self.POINTS))
        self.value = nn.Linear(width, value_width)
        self.output = nn.Linear(value_width, width)
        for layer in (self.value, self.output):
            nn.init.xavier_uniform_(layer.weight)
            nn.init.zeros_(layer.bias)
        # Each head starts out looking along its own direction, at distances 1 to 4.
        angles = torch.arange(heads) * (2 * math.pi / heads)
        rays = F.normalize(torch.stack([angles.cos(), angles.sin()], -1), p=math.inf, dim=-1)
        starts = rays[:, None, None] * torch.arange(1, self.POINTS + 1)[:, None]
        starts = starts.expand(-1, levels, -1, -1).flatten()
        with torch.no_grad():
            self.plan.bias[: len(starts)] = starts

    def forward(self, query: Tensor, reference: Tensor, source: Tensor, shapes: Shapes) -> Tensor:
        """Attend from [B, Q, C] queries to a pyramid's [B, K, C] tokens.

        `reference` is as `deformable_attention` takes it.
        """
        value = self.value(source).unflatten(-1, (self.heads, -1))
        return self.output(deformable_attention(value, shapes, reference, self.plan(query)))
