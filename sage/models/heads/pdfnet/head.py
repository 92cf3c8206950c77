"""PDFNet's decoder and loss."""

from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat
from torch import Tensor, nn

from sage.data.batch import Batch
from sage.data.sample import Classes
from sage.models.backbone import Backbone, Features
from sage.models.heads.base import Head
from sage.models.heads.pdfnet import crf
from sage.models.heads.pdfnet.modules import (
    DifferenceFusion,
    FeatureAggregation,
    PlainFusion,
    SelfGuided,
)
from sage.models.layers import resized_like
from sage.models.noise import Noise
from sage.ops.constants import constant
from sage.settings import Settings


class PdfNetSettings(Settings):
    width: int = Field(default=64, ge=16, le=512, multiple_of=16)
    norm: Literal["group", "batch"] = "group"
    sgm: bool = True
    fam: bool = True
    dynamic_upsampling: bool = True
    cross_feedback: bool = True
    pdfu: bool = True
    external: bool = True
    internal: bool = True
    rounds: int = Field(default=2, ge=0, le=8)
    side_weight: NonNegativeFloat = 1.0
    crf: bool = False
    """Whether prediction ends with CRFbp."""


class PdfNetHead(Head):
    settings_type = PdfNetSettings

    def __init__(self, settings: PdfNetSettings, backbone: Backbone, classes: Classes) -> None:
        super().__init__(settings, backbone, classes)
        self.settings, width, norm = settings, settings.width, settings.norm
        self.guides = nn.ModuleList(
            SelfGuided(inputs, width, norm) if settings.sgm else nn.Linear(inputs, width)
            for inputs in (backbone.stem_width, *backbone.widths)
        )
        parts = (
            settings.fam and part for part in (settings.dynamic_upsampling, settings.cross_feedback)
        )
        self.aggregation = FeatureAggregation(width, norm, *parts)
        graph = settings.rounds, settings.external, settings.internal
        self.fusions = nn.ModuleList(
            DifferenceFusion(width, 8 - 2 * level, norm, *graph)
            if settings.pdfu
            else PlainFusion(width, norm)
            for level in range(3)
        )
        self.outputs = nn.ModuleList(nn.Linear(width, 1) for _ in range(4))

    def forward(self, features: Features, batch: Batch, noise: Noise) -> tuple[list[Tensor], None]:
        return self._logits(features), None

    def loss(
        self, state: list[Tensor], solution: Tensor | None, batch: Batch, totals: Tensor
    ) -> dict[str, Tensor]:
        mask = batch["mask"][..., None] / 255
        with torch.autocast(mask.device.type, enabled=False):
            main, *sides = (structure_loss(x[..., 0], resized_like(mask, x)[..., 0]) for x in state)
        sides_total = self.settings.side_weight * torch.stack(sides).sum()
        return {"main": main.sum() / totals[0], "sides": sides_total / totals[0]}

    def predict(self, features: Features, batch: Batch) -> dict[str, Tensor]:
        """`chances`, [B, H, W]."""
        chances = self._logits(features)[0][..., 0].sigmoid()
        with torch.autocast(chances.device.type, enabled=False):
            return {
                "chances": crf.refine(chances, batch["images"]) if self.settings.crf else chances
            }

    def _logits(self, features: Features) -> list[Tensor]:
        """The prediction at the image's size, then the three deeper levels' own; float32."""
        levels = zip(self.guides, (features.stem, *features.maps), strict=True)
        guided = [guide(level) for guide, level in levels]
        fused = [self.aggregation(*guided[2:])]
        for level in (2, 1, 0):
            fused.insert(0, self.fusions[level](guided[level], fused[0]))
        finest, *sides = (output(x) for output, x in zip(self.outputs, fused, strict=True))
        return [x.float() for x in (resized_like(finest, features.images), *sides)]


def structure_loss(logits: Tensor, mask: Tensor) -> Tensor:
    """[B]: F3Net's BCE and IoU of [B, H, W] maps, with the pixels near an edge weighted up."""
    around = _window(mask.shape[1], mask.device) @ mask @ _window(mask.shape[2], mask.device)
    weights, chances = 1 + 5 * (around - mask).abs(), logits.sigmoid()
    entropy = (weights * (F.softplus(logits) - logits * mask)).sum((1, 2)) / weights.sum((1, 2))
    overlap = (weights * chances * mask).sum((1, 2))
    union = (weights * (chances + mask)).sum((1, 2)) - overlap
    return entropy + 1 - (overlap + 1) / (union + 1)


@constant
def _window(length: int, device: torch.device) -> Tensor:
    """The mean of 31 neighbours along one axis, as a matrix: pooling visits all 961 of them."""
    places = torch.arange(length, device=device)
    return ((places[:, None] - places).abs() <= 15) / 31
