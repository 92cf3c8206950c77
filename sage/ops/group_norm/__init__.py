"""Group normalisation of [B, H, W, C] maps, with the ReLU that often follows it."""

import torch
import torch.nn.functional as F
from torch import Size, Tensor

from sage.ops.forms import Forms


def plain(maps: Tensor, weight: Tensor, bias: Tensor, groups: int, rectify: bool) -> Tensor:
    dtype = torch.float32 if maps.is_cpu else maps.dtype  # a CPU's bfloat16 backward pass is slow
    planes = maps.to(dtype).permute(0, 3, 1, 2)
    with torch.autocast(maps.device.type, enabled=False):
        normed = F.group_norm(planes, groups, weight.to(dtype), bias.to(dtype))
    normed = normed.permute(0, 2, 3, 1).to(maps.dtype)
    return normed.relu() if rectify else normed


forms = Forms(
    "Group normalisation",
    plain,
    {"cuda": f"{__name__}.fused:normalise"},
    (Size([2, 9, 7, 24]), Size([24]), Size([24]), 2, True),
)


def group_norm(maps: Tensor, weight: Tensor, bias: Tensor, groups: int, rectify: bool) -> Tensor:
    """`weight` and `bias` are float32. The result has the dtype of `maps`."""
    return forms.on(maps.device)(maps, weight, bias, groups, rectify)
