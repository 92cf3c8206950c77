"""Denoising queries: noisy copies of the labelled objects, which the decoder learns to restore."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from sage.data.batch import Batch
from sage.models.heads.query.decoder import Queries
from sage.models.heads.query.geometry import jitter
from sage.models.heads.query.settings import QuerySettings
from sage.models.noise import Noise
from sage.ops.grids import take


@dataclass
class Copies:
    """What each of the D denoising slots holds; all are [B, D]."""

    objects: Tensor  # the object's slot in the batch
    groups: Tensor  # from 1
    weights: Tensor  # 1 / the image's number of groups, and 0 in an empty slot


def lay_out(valid: Tensor, slots: int) -> Copies:
    """Fill each image's slots with as many whole copies of its objects as fit."""
    count = valid.sum(1, keepdim=True)
    stride = count.clamp(min=1)
    slot = torch.arange(slots, device=valid.device)
    groups = slots // stride
    filled = slot < groups * count
    return Copies(slot % stride, slot // stride + 1, filled / groups.clamp(min=1))


def visibility(groups: Tensor, valid: Tensor) -> Tensor:
    """[B, 1, Q, Q] from each query's group, which is 0 for the ordinary ones.

    A query sees its own group and the ordinary queries. An invalid one is seen by itself alone.
    """
    seen = groups[:, None, :]
    allowed = ((seen == 0) | (seen == groups[:, :, None])) & valid[:, None, :]
    slot = torch.arange(groups.shape[1], device=groups.device)
    return (allowed | (slot[:, None] == slot))[:, None]


class Denoising(nn.Module):
    def __init__(self, settings: QuerySettings, classes: int) -> None:
        super().__init__()
        self.settings = settings
        self.labels = nn.Embedding(classes, settings.width)

    def forward(self, batch: Batch, noise: Noise) -> tuple[Queries, Copies]:
        settings, classes = self.settings, self.labels.num_embeddings
        copies = lay_out(batch["valid"], settings.denoising)
        draws = noise.uniform(settings.denoising, 2 + batch["boxes"].shape[-1])

        random_labels = (draws[..., 0] * classes).long().clamp(max=classes - 1)
        labels = batch["labels"].gather(1, copies.objects)
        labels = torch.where(draws[..., 1] < settings.label_noise, random_labels, labels)
        # A product, since a lookup's backward pass sorts its indices and may wait for the device.
        one_hot = labels[..., None] == torch.arange(classes, device=labels.device)
        content = (one_hot.float() @ self.labels.weight).float()

        amounts = 2 * draws[..., 2:] - 1
        boxes = jitter(take(batch["boxes"], copies.objects), amounts, settings.box_noise)
        return Queries(content, boxes, copies.weights > 0), copies
