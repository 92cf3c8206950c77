"""S3WM and attention fusion, which make a teacher of the branches' masks. All on the device."""

import torch
import torch.nn.functional as F
from torch import Tensor

from sage.models.heads.saf_sd.settings import SafSdSettings
from sage.models.layers import resized_like
from sage.ops import resize

GRID = (14, 14)
_EPS = 1e-8


def cluster(features: Tensor, merge_below: float) -> Tensor:
    """[B, N, N]: which of [B, N, C] items share a cluster, by average cosine linkage."""
    unit, count = F.normalize(features, dim=-1), features.shape[1]
    distances, item = 1 - unit @ unit.mT, torch.arange(count, device=unit.device)
    together = (item[:, None] == item).float().expand_as(distances)
    for _ in range(count - 1):
        shares = together / together.sum(-1, keepdim=True)
        nearest, pair = (
            (shares @ distances @ shares.mT + 9 * together).flatten(1).min(1, keepdim=True)
        )
        ends = (item == pair // count) | (item == pair % count)
        merged = (together * (ends & (nearest < merge_below))[..., None]).amax(1)
        together = torch.maximum(together, merged[:, :, None] * merged[:, None, :])
    return together


def decide(
    judged: Tensor, whole: Tensor, truth: Tensor, settings: SafSdSettings
) -> dict[str, Tensor]:
    """Both rounds of the three-way decision: for each region, [B, N] bool.

    `judged`, [B, N, P], is what each mask leads to; `whole` and `truth`, [B, 1, P], are the
    prediction on the whole image and the label.
    """
    dice = 2 * (judged * truth).sum(-1) / (judged + truth).sum(-1).clamp(min=_EPS)
    confidence = torch.where(truth.amax(-1) > 0.5, dice, 1 - judged.mean(-1))
    positive, negative = confidence >= settings.accept, confidence <= settings.reject
    boundary = ~positive & ~negative

    # Over the background too, the divergence would be small for any mask.
    counted = torch.maximum(torch.maximum(judged, whole), truth) > 0.5
    counted = counted | ~counted.any(-1, keepdim=True)
    bits = sum(
        p * ((p + _EPS) / (q + _EPS)).log2() for p, q in ((whole, judged), (1 - whole, 1 - judged))
    )
    divergence = (bits * counted).sum(-1) / counted.sum(-1)
    extreme = (divergence < settings.divergence) | (divergence > 1 - settings.divergence)
    return {
        "positive": positive,
        "boundary": boundary,
        "negative": negative,
        "rescued": boundary & extreme,
    }


def token_relations(maps: Tensor) -> Tensor:
    """[B, 196, 196] from a backbone's own [B, H, W, C] map."""
    tokens = resize.bilinear(maps.float(), GRID).flatten(1, 2)
    unit = F.normalize(tokens - tokens.mean(1, keepdim=True), dim=-1)
    return F.relu(unit @ unit.mT)


def importance(relations: Tensor, knowledge: Tensor) -> Tensor:
    """[B, H, W, 1] from 0.5 to 1: how far each place relates to the knowledge map's object."""
    pooled = resize.bilinear(knowledge, GRID).flatten(1, 2)
    likeness = F.normalize(relations, dim=-1) @ F.normalize(pooled, dim=1)
    # Scaled to 1 on the object, or the teacher would never be sure of it.
    typical = (likeness * pooled).sum(1, keepdim=True) / pooled.sum(1, keepdim=True).clamp(min=_EPS)
    likeness = (likeness / typical.clamp(min=_EPS)).clamp(max=1)
    return resized_like((likeness.unflatten(1, GRID) + 1) / 2, knowledge)
