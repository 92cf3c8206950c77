"""Every loss of every output, for matched and denoising queries, in one pass."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from sage.models.heads.query import geometry
from sage.models.heads.query.classification import Sigmoid, Softmax
from sage.models.heads.query.matcher import dice
from sage.models.heads.query.outputs import Outputs
from sage.models.heads.query.points import Points
from sage.models.heads.query.settings import LossSettings
from sage.models.layers import Block
from sage.ops.grids import take

OVERSAMPLING = 3
UNCERTAIN_SHARE = 0.75
PROBES = 512


@dataclass
class Pairs:
    """The M (query, object) pairs of each output: one an object slot, then the denoising ones."""

    queries: Tensor  # [B, O, M]
    objects: Tensor  # [B, M]
    weights: Tensor  # [B, O, M]; 0 where there is no pair


class Losses(Block):
    def __init__(self, settings: LossSettings, scoring: Sigmoid | Softmax) -> None:
        super().__init__()
        self.settings, self.scoring = settings, scoring

    def forward(
        self,
        outputs: Outputs,
        query_weights: Tensor,
        pairs: Pairs,
        labels: Tensor,
        boxes: Tensor,
        blend: Tensor,
        points: Points | None,
        probes: Points | None,
    ) -> dict[str, Tensor]:
        """Weighted sums. `query_weights`, [B, O, Q], is each query's share of the class loss."""
        weights = self.settings
        guesses, truths = take(outputs.boxes, pairs.queries), take(boxes, pairs.objects)[:, None]
        distance, overlap = geometry.differences(guesses, truths)
        iou = geometry.iou(guesses.detach(), truths)
        labels = labels.gather(1, pairs.objects)[:, None]
        background, hits = self.scoring.losses(outputs.logits, pairs.queries, labels, iou, blend)
        terms = {
            "class": weights.classes * hits,
            "box": weights.box * distance,
            "overlap": weights.overlap * overlap,
        }
        if outputs.embeddings is not None and points is not None and probes is not None:
            embeddings = take(outputs.embeddings, pairs.queries)
            terms.update(self._masks(embeddings, pairs, points, probes))
        sums = {name: (term * pairs.weights).sum() for name, term in terms.items()}
        sums["class"] = sums["class"] + weights.classes * (background * query_weights).sum()
        return sums

    def _masks(
        self, embeddings: Tensor, pairs: Pairs, points: Points, probes: Points
    ) -> dict[str, Tensor]:
        logits = points.logits(embeddings)
        targets = (take(points.targets, pairs.objects) / 255)[:, None]
        with torch.no_grad():
            shares = point_weights(logits, probes.logits(embeddings), points.weights)
        entropy, overlap, sizes = _MaskSums.apply(logits, targets, shares)
        return {
            "mask": self.settings.mask * entropy,
            "dice": self.settings.dice * dice(overlap, sizes, self.settings.points),
        }


def point_weights(logits: Tensor, probe_logits: Tensor, base: Tensor) -> Tensor:
    """[B, O, M, P]: each point's expected share under Mask DINO's importance sampling.

    That keeps the most uncertain quarter of the points and adds a uniform draw. Here the
    quarter's edge is estimated from the probes, which spares a sort of all the points.
    """
    quarter = max(int(probe_logits.shape[-1] * UNCERTAIN_SHARE / OVERSAMPLING), 1)
    edge = probe_logits.abs().topk(quarter, largest=False).values[..., -1:]
    uniform = (1 - UNCERTAIN_SHARE) * base[:, None, None]
    return torch.where(logits.abs() <= edge, uniform + OVERSAMPLING * base[:, None, None], uniform)


class _MaskSums(torch.autograd.Function):
    """Weighted means over points: the cross-entropy, the overlap, and both masks' sizes.

    These are the step's largest tensors. Autograd would keep six of them and visit each twice.
    """

    @staticmethod
    def forward(ctx, logits: Tensor, targets: Tensor, shares: Tensor):  # type: ignore[no-untyped-def]
        x = logits.float()
        total = shares.sum(-1).clamp(min=1e-6)  # an image may be ignored altogether
        covered = shares * targets
        chances = x.sigmoid()
        ctx.save_for_backward(logits, targets, shares, total)
        entropy = _dot(F.softplus(x), shares) - _dot(x, covered)
        sizes = _dot(chances, shares) + covered.sum(-1)
        return entropy / total, _dot(chances, covered) / total, sizes / total

    @staticmethod
    def backward(ctx, *grads: Tensor):  # type: ignore[no-untyped-def]
        logits, targets, shares, total = ctx.saved_tensors
        entropy, overlap, sizes = ((grad / total)[..., None] for grad in grads)
        chances = logits.float().sigmoid()
        slope = torch.addcmul(chances, chances, chances, value=-1)
        grad = torch.addcmul(sizes, overlap, targets).mul_(slope)
        grad = grad.addcmul_(chances.sub_(targets), entropy).mul_(shares)
        return grad.to(logits.dtype), None, None


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(-1)
