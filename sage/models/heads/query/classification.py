"""The two ways of scoring classes: a sigmoid each, or one softmax that includes "no object"."""

import torch
import torch.nn.functional as F
from torch import Tensor

FOCAL_ALPHA = 0.25
NO_OBJECT_WEIGHT = 0.1


class Sigmoid:
    """The focal loss, blending into the varifocal one. Logits are [B, O, Q, classes]."""

    def chances(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()

    def cost(self, logits: Tensor, labels: Tensor) -> Tensor:
        """[B, O, Q, slots] for [B, slots] labels."""
        logits = _at_labels(logits, labels)
        return _focal_hit(logits) - (1 - FOCAL_ALPHA) * logits.sigmoid().square() * F.softplus(
            logits
        )

    def losses(
        self, logits: Tensor, queries: Tensor, labels: Tensor, iou: Tensor, blend: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Each query's loss as background, and what each pair adds to that to put it right.

        `queries`, `labels` and `iou` describe the pairs, and broadcast to [B, O, M].
        """
        hits = _at_pairs(logits, queries, labels)
        varifocal = iou * (F.softplus(hits) - iou * hits)
        hit = torch.lerp(_focal_hit(hits), varifocal, blend)
        return _miss(logits, blend).sum(-1), hit - _miss(hits, blend)


class Softmax:
    """Cross-entropy, with the methods of `Sigmoid`. The last logit is "no object"."""

    def chances(self, logits: Tensor) -> Tensor:
        return logits.softmax(-1)[..., :-1]

    def cost(self, logits: Tensor, labels: Tensor) -> Tensor:
        return -_at_labels(logits.softmax(-1), labels)

    def losses(
        self, logits: Tensor, queries: Tensor, labels: Tensor, iou: Tensor, blend: Tensor
    ) -> tuple[Tensor, Tensor]:
        surprise = -logits.log_softmax(-1)
        background = NO_OBJECT_WEIGHT * surprise[..., -1]
        return background, _at_pairs(surprise, queries, labels) - background.gather(2, queries)


def _at_labels(values: Tensor, labels: Tensor) -> Tensor:
    return values.gather(-1, labels[:, None, None].expand(*values.shape[:3], -1))


def _at_pairs(values: Tensor, queries: Tensor, labels: Tensor) -> Tensor:
    return values.flatten(2).gather(2, queries * values.shape[-1] + labels)


def _focal_hit(logits: Tensor) -> Tensor:
    return FOCAL_ALPHA * (1 - logits.sigmoid()).square() * F.softplus(-logits)


def _miss(logits: Tensor, blend: Tensor) -> Tensor:
    """Focal and varifocal agree in value here; varifocal passes no gradient through the weight."""
    weight = logits.sigmoid().square()
    return (1 - FOCAL_ALPHA) * torch.lerp(weight, weight.detach(), blend) * F.softplus(logits)
