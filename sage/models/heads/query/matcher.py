"""The cost of giving each object to each query, for every image and output in one pass."""

import torch
import torch.nn.functional as F
from torch import Tensor

from sage.models.heads.query.classification import Sigmoid, Softmax
from sage.models.heads.query.geometry import differences
from sage.models.heads.query.outputs import Outputs
from sage.models.heads.query.points import Points
from sage.models.heads.query.settings import LossSettings
from sage.models.layers import Block
from sage.ops.assignment import FORBIDDEN


class Costs(Block):
    def __init__(self, settings: LossSettings, scoring: Sigmoid | Softmax) -> None:
        super().__init__()
        self.settings, self.scoring = settings, scoring

    def forward(
        self, outputs: Outputs, valid: Tensor, labels: Tensor, boxes: Tensor, points: Points | None
    ) -> Tensor:
        """[B, O, slots, Q] float32. `valid`, [B, Q], marks the queries that may be matched."""
        weights = self.settings
        distance, overlap = differences(outputs.boxes[..., None, :], boxes[:, None, None])
        costs = (
            weights.classes * self.scoring.cost(outputs.logits, labels)
            + weights.box * distance
            + weights.overlap * overlap
        )
        if points is not None and outputs.embeddings is not None:
            costs = costs + self._mask_costs(outputs.embeddings, points).view_as(costs)
        return costs.masked_fill(~valid[:, None, :, None], FORBIDDEN).mT.contiguous()

    def _mask_costs(self, embeddings: Tensor, points: Points) -> Tensor:
        """[B, O * Q, slots]. Every sum over points is a matrix product, to spare the memory."""
        logits = points.logits(embeddings).flatten(1, 2)
        # The points weigh either alike or nothing, so the weight can be applied after the sums.
        picture = (points.weights > 0)[:, None]
        share = points.weights.amax(1)[:, None, None]
        targets = points.targets * (picture / 255)
        inside, outside = targets.to(logits.dtype).mT, (picture * (1 - targets)).to(logits.dtype).mT

        with torch.autocast(logits.device.type, enabled=False):
            entropy = (F.softplus(-logits) @ inside).float() + F.softplus(logits) @ outside
            chances = (logits.sigmoid() @ torch.cat([inside, outside], -1)).float()
        overlap, spill = (chances * share).chunk(2, -1)
        sizes = overlap + spill + targets.sum(-1)[:, None] * share
        weights = self.settings
        return weights.mask * entropy * share + weights.dice * dice(overlap, sizes, weights.points)


def dice(overlap: Tensor, sizes: Tensor, points: int) -> Tensor:
    """The dice loss from means over points, smoothed as if they were sums over `points`."""
    return 1 - (2 * points * overlap + 1) / (points * sizes + 1)
