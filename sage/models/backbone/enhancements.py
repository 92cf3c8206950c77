"""SAGE's additions to the adapter. Maps are [B, H, W, C]; saliency is [B, H, W, 1].

Those that take a `strength` are exact identities when it is 0.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sage.models.layers import resized_like, zeroed
from sage.ops.constants import constant

SCALES = 4
AGGREGATED_LAYERS = 8


@torch.no_grad()
def cls_saliency(cls: Tensor, patches: Tensor, picture: Tensor) -> Tensor:
    """How much each patch is like the CLS token, compared with the rest of its picture.

    `cls` is [B, C], and `picture`, [B, H, W], is false on padding, where the result is 0.5.
    """
    likeness = F.cosine_similarity(patches.float(), cls.float()[:, None, None], dim=-1)
    share = picture / picture.sum((1, 2), keepdim=True)
    centred = (likeness - (likeness * share).sum((1, 2), keepdim=True)) * picture
    deviation = (centred.square() * share).sum((1, 2), keepdim=True).sqrt()
    return (centred / (deviation + 1e-6)).sigmoid()[..., None]


class SaliencyGate(nn.Module):
    """Scales the ViT's features by 0.8 to 1.2, up where they are salient."""

    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(1))

    def forward(self, features: Tensor, saliency: Tensor, strength: Tensor) -> Tensor:
        # Added, not multiplied in: bfloat16 cannot tell a factor of 1.003 from 1.
        change = 0.2 * strength * self.weight.sigmoid() * (2 * saliency - 1)
        return torch.addcmul(features, features, change.to(features.dtype))


class RegisterFilm(nn.Module):
    """Scales each channel by 0.9 to 1.1 and shifts it by up to 0.1, from a [B, C] summary."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.mlp = nn.Sequential(
            nn.Linear(width, width // 4), nn.GELU(), zeroed(nn.Linear(width // 4, 2 * width))
        )

    def forward(self, features: Tensor, summary: Tensor, strength: Tensor) -> Tensor:
        change = 0.1 * strength * self.mlp(summary).tanh()
        scale, shift = change.to(features.dtype)[:, None, None].chunk(2, -1)
        return torch.addcmul(features + shift, features, scale)


class Laplacian(nn.Module):
    """Adds up to 0.2 of the features' rectified edges; 0.1 at first."""

    def __init__(self, uses_saliency: bool) -> None:
        super().__init__()
        self.uses_saliency = uses_saliency
        self.weight = nn.Parameter(torch.zeros(1))

    def forward(self, features: Tensor, saliency: Tensor, strength: Tensor) -> Tensor:
        gain = 0.2 * strength * self.weight.sigmoid()
        if self.uses_saliency:
            gain = gain * saliency
        return torch.addcmul(features, F.silu(_Edges.apply(features)), gain.to(features.dtype))


class _Edges(torch.autograd.Function):
    """The four-neighbour Laplacian with replicated borders. It is its own transpose, so the
    backward pass is one more call, not four scatters."""

    @staticmethod
    def forward(ctx: object, maps: Tensor) -> Tensor:
        return _edges(maps)

    @staticmethod
    def backward(ctx: object, grad: Tensor) -> Tensor:  # type: ignore[override]
        return _edges(grad)


def _edges(maps: Tensor) -> Tensor:
    # Indices, since a compiler fuses those with what follows, and padding it does not.
    up, down, left, right = (
        maps.index_select(axis, _neighbours(maps.shape[axis], step, maps.device))
        for axis in (1, 2)
        for step in (-1, 1)
    )
    return 4 * maps - ((up + down) + (left + right))


@constant
def _neighbours(cells: int, step: int, device: torch.device) -> Tensor:
    return (torch.arange(cells, device=device) + step).clamp(0, cells - 1)


class DetailFusion(nn.Module):
    """Adds the detail branch's features where a gate, which sees their difference, lets them in."""

    def __init__(self, detail_width: int, width: int) -> None:
        super().__init__()
        self.projection = zeroed(nn.Linear(detail_width, width))
        self.gate = nn.Linear(2 * width, width)

    def forward(self, features: Tensor, detail: Tensor, strength: Tensor) -> Tensor:
        local = resized_like(self.projection(detail), features)
        gate = self.gate(torch.cat([local, (local - features).abs()], -1)).sigmoid()
        return torch.addcmul(features, gate, local * strength)


class LayerAggregation(nn.Module):
    """For each scale, a learned mixture of eight of the ViT's layers."""

    held: Tensor

    def __init__(self, depth: int) -> None:
        super().__init__()
        count = AGGREGATED_LAYERS
        self.layers = [math.ceil(k * depth / count) for k in range(1, count + 1)]
        centres = 2 * torch.arange(1, SCALES + 1)[:, None]
        self.logits = nn.Parameter(-((torch.arange(1, count + 1) - centres) ** 2) / 2)
        self.register_buffer("held", self.logits.detach().clone())

    @torch.no_grad()
    def thaw(self, frozen: Tensor) -> None:
        """Let the mixture learn again from where it was held."""
        self.logits.copy_(torch.where(frozen, self.held, self.logits))

    def forward(self, layers: list[Tensor], frozen: Tensor) -> Tensor:
        """Mix eight maps into four; once `frozen` is true, the mixture stays as it was."""
        # A zero gradient would not stop AdamW's momentum from moving the parameter.
        logits = torch.where(frozen, self.held, self.logits)
        if self.training:
            self.held.copy_(logits.detach())
        # One product for each row of each map: as a single one, the weights' gradient would be a
        # 4 x 8 result summed over millions of terms, which leaves most of a GPU idle.
        images, height, width, _ = layers[0].shape
        rows = torch.stack(layers, 2).flatten(3).flatten(0, 1)
        mixed = torch.bmm(logits.softmax(-1).expand(rows.shape[0], -1, -1), rows)
        return mixed.view(images, height, SCALES, width, -1).movedim(2, 0)
