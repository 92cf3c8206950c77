"""The decoder's first queries: chosen from the memory's tokens, or learned."""

import torch
from torch import Tensor, nn

from sage.models.heads.query.decoder import Queries, Readout
from sage.models.heads.query.geometry import move
from sage.models.heads.query.positions import anchors
from sage.models.heads.query.settings import QuerySettings
from sage.models.layers import Block, LayerNorm
from sage.ops import resize
from sage.ops.boxes import mask_boxes
from sage.ops.grids import Shapes, picture_cells, take


class LearnedQueries(nn.Module):
    def __init__(self, settings: QuerySettings) -> None:
        super().__init__()
        self.content = nn.Parameter(torch.randn(settings.queries, settings.width))
        self.boxes = nn.Parameter(torch.randn(settings.queries, 4))

    def forward(self, memory: Tensor, *unused: object) -> tuple[None, Queries]:
        content, boxes = (
            t.expand(memory.shape[0], -1, -1) for t in (self.content, self.boxes.sigmoid())
        )
        return None, Queries(content, boxes, torch.ones_like(boxes[..., 0], dtype=torch.bool))


class Selection(Block):
    def __init__(self, settings: QuerySettings) -> None:
        super().__init__()
        self.count = settings.queries
        self.boxes_from_masks = settings.boxes_from_masks
        self.project = nn.Sequential(
            nn.Linear(settings.width, settings.width), LayerNorm(settings.width)
        )
        self.salient = nn.Parameter(torch.zeros(settings.width)) if settings.saliency_init else None

    def forward(
        self,
        memory: Tensor,
        shapes: Shapes,
        saliency: Tensor,
        pixels: Tensor | None,
        extents: Tensor,
        readout: Readout,
    ) -> tuple[Queries, Queries]:
        """The chosen tokens with their own boxes, to supervise, and the queries made from them.

        A picture with too few tokens leaves some queries invalid, so padding is never a query.
        """
        with torch.no_grad():
            saliency = torch.cat([resize.bilinear(saliency, s).flatten(1, 2) for s in shapes], 1)
            picture = torch.cat([picture_cells(extents, s).flatten(1) for s in shapes], 1)
            rank = readout.logits(readout.norm(self.project(memory).float())).amax(-1)
            if self.salient is not None:
                rank = rank + (saliency[..., 0] - 0.5)
            chosen = rank.masked_fill(~picture, -1e9).topk(min(self.count, rank.shape[1])).indices
            valid = picture.gather(1, chosen)

        # Projected again, so that only the chosen tokens are kept for the backward pass.
        tokens = self.project(take(memory, chosen)).float()
        normed = readout.norm(tokens)
        boxes = move(anchors(shapes, memory.device)[chosen], readout.box(normed))
        content, first_boxes = tokens.detach(), boxes.detach()
        if self.salient is not None:
            content = content + take(saliency, chosen) * self.salient
        if self.boxes_from_masks and pixels is not None and readout.mask is not None:
            with torch.no_grad():
                first_boxes = _around_masks(readout.mask(normed), pixels, extents, first_boxes)
        return Queries(tokens, boxes, valid), Queries(content, first_boxes, valid)


def _around_masks(embeddings: Tensor, pixels: Tensor, extents: Tensor, fallback: Tensor) -> Tensor:
    shape = pixels.shape[1], pixels.shape[2]
    logits = (embeddings @ pixels.flatten(1, 2).mT).unflatten(-1, shape)
    boxes, found = mask_boxes((logits > 0) & picture_cells(extents, shape)[:, None])
    return torch.where(found[..., None], boxes, fallback)
