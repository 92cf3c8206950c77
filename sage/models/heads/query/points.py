"""The cells at which masks are scored.

A mask logit is linear in the mask features. So the features are read once an image, and a matrix
product gives any query's logits at those cells: no whole mask is ever built.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from sage.data.batch import Batch
from sage.ops.constants import constant
from sage.ops.grids import picture_cells


@dataclass
class Points:
    features: Tensor  # [B, P, C]
    targets: Tensor  # [B, slots, P] uint8 coverage
    weights: Tensor  # [B, P]; they sum to 1 in each image, and padding and ignored cells have none

    def logits(self, embeddings: Tensor) -> Tensor:
        """[B, outputs, Q, C] to [B, outputs, Q, P]."""
        return (embeddings.flatten(1, 2) @ self.features.mT).unflatten(1, embeddings.shape[1:3])


def sample_points(pixels: Tensor, batch: Batch, count: int, shift: Tensor) -> Points:
    """`count` cells spread evenly over each picture, or every cell if there are no more than that.

    `pixels` is [B, H, W, C], and `shift`, [B, 2], is uniform noise.
    """
    _, height, width, _ = pixels.shape
    if height * width > count:
        return spread_points(pixels, batch, count, shift)
    weights = _equal_shares(_scored_cells(batch, (height, width)))
    return Points(pixels.flatten(1, 2), batch["masks"].flatten(2), weights)


def spread_points(pixels: Tensor, batch: Batch, count: int, shift: Tensor) -> Points:
    """As `sample_points`, but always `count` of them, none on padding; cells may repeat."""
    images, height, width, channels = pixels.shape
    masks, picture = batch["masks"].flatten(2), picture_cells(batch["extents"], (height, width))
    spots = (_even_sequence(count, pixels.device) + shift[:, None]).frac()
    columns = (spots[..., 0] * picture[:, 0].sum(1, keepdim=True)).long().clamp(max=width - 1)
    rows = (spots[..., 1] * picture[:, :, 0].sum(1, keepdim=True)).long().clamp(max=height - 1)
    cells = rows * width + columns
    first_cells = torch.arange(images, device=pixels.device)[:, None] * (height * width)
    features = pixels.flatten(0, 2).index_select(0, (cells + first_cells).flatten())
    return Points(
        features.view(images, count, channels),
        masks.gather(2, cells[:, None].expand(-1, masks.shape[1], -1)),
        _equal_shares(_scored_cells(batch, (height, width)).gather(1, cells)),
    )


def _scored_cells(batch: Batch, shape: tuple[int, int]) -> Tensor:
    """[B, H * W]: those in the picture, less any that its labels mark as unknown."""
    known = batch.tensors.get("known")
    return (picture_cells(batch["extents"], shape) if known is None else known).flatten(1).float()


def _equal_shares(scored: Tensor) -> Tensor:
    return scored / scored.sum(1, keepdim=True).clamp(min=1)


@constant
def _even_sequence(count: int, device: torch.device) -> Tensor:
    """[count, 2] of the R2 sequence. Under a random shift each point is uniform, and together
    they cover the unit square more evenly than independent draws."""
    plastic = 1.324717957244746
    steps = torch.tensor([1 / plastic, 1 / plastic**2], dtype=torch.float64)
    return (torch.arange(count)[:, None] * steps).frac().float().to(device)
