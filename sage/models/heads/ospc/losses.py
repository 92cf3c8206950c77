"""The dynamic IoU-weighted focal loss, and the connectivity loss."""

import numpy as np
import torch
from torch import Tensor, nn

from sage.metrics.connectivity import connections

MOST_WEIGHT = 5.0


class DynamicFocal(nn.Module):
    """A focal loss whose class weights follow how badly each class did in the last epoch."""

    weights: Tensor
    tally: Tensor
    epoch_tally: Tensor

    def __init__(self, classes: int, dynamic: bool, alpha: float = 0.25, gamma: float = 2) -> None:
        super().__init__()
        self.dynamic, self.alpha, self.gamma = dynamic, alpha, gamma
        self.register_buffer("weights", torch.full((classes,), float(alpha)))
        # Each class's pixels that were labelled, predicted, and both.
        self.register_buffer("tally", torch.zeros(3, classes, dtype=torch.int64), persistent=False)
        self.register_buffer("epoch_tally", torch.zeros_like(self.tally))

    def forward(self, log_chances: Tensor, labels: Tensor) -> Tensor:
        """The sum over pixels, of [B, H, W, K] and [B, H, W]. A label of -1 is ignored."""
        classes = torch.arange(len(self.weights), device=labels.device)
        labelled = labels[..., None] == classes
        predicted = (log_chances.argmax(-1, keepdim=True) == classes) & (labels >= 0)[..., None]
        self.tally += torch.stack(
            [m.sum((0, 1, 2)) for m in (labelled, predicted, labelled & predicted)]
        )
        right = (log_chances * labelled).sum(-1)
        return -(
            (self.weights * labelled).sum(-1)
            * (1 - right.exp()).clamp(min=1e-6) ** self.gamma
            * right
        ).sum()

    def new_epoch(self) -> None:
        labelled, predicted, both = self.epoch_tally.float()
        error = (1 - both / (labelled + predicted - both).clamp(min=1)).clamp(min=0.01)
        scaled = (self.alpha * error / error.masked_fill(labelled == 0, 1).min()).clamp(
            max=MOST_WEIGHT
        )
        if self.dynamic:
            self.weights.copy_(scaled.masked_fill(labelled == 0, self.alpha))
        self.epoch_tally.zero_()


def find_faults(labels: np.ndarray, conductor: np.ndarray) -> np.ndarray:
    """On the host, for [B, H, W] maps: [B, H * W + 1] float32, in one array for one transfer.

    Each pixel of a break has 1 / the break's area, and each of a bridge minus that. The last
    column is the image's number of faults.
    """
    rows = np.zeros((len(labels), labels[0].size + 1), np.float32)
    for row, truth, guess in zip(rows, labels, conductor, strict=True):
        links = connections(truth, guess)
        row[-1] = links.disconnections + links.wrong_connections
        for sign, count, find in (
            (1, links.disconnections, links.breaks),
            (-1, links.wrong_connections, links.bridges),
        ):
            if count:
                regions = find().ravel()
                places = np.flatnonzero(regions)
                row[places] = sign / np.bincount(regions[places])[regions[places]]
    return rows


def connectivity_loss(log_chances: Tensor, faults: Tensor) -> Tensor:
    """Its value is the number of faults. Its gradient fills the breaks and clears the bridges."""
    weights = faults[:, :-1].view(log_chances.shape[:-1])
    conductor, background = log_chances[..., 1:].logsumexp(-1), log_chances[..., 0]
    surrogate = -(weights.clamp(min=0) * conductor - weights.clamp(max=0) * background).sum()
    return faults[:, -1].sum() + (surrogate - surrogate.detach())
