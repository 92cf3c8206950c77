"""Classification: a linear layer on the CLS token and the mean of each map."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sage.data.batch import Batch
from sage.data.sample import Classes
from sage.models.backbone import Backbone, Features
from sage.models.heads.base import Head
from sage.models.layers import zeroed
from sage.models.noise import Noise
from sage.ops.grids import picture_cells
from sage.settings import Fraction, Settings


class ClassifySettings(Settings):
    smoothing: Fraction = 0.1


class ClassifyHead(Head):
    settings_type = ClassifySettings

    def __init__(self, settings: ClassifySettings, backbone: Backbone, classes: Classes) -> None:
        super().__init__(settings, backbone, classes)
        self.settings = settings
        width = sum(backbone.widths) + backbone.widths[-1]
        self.norm = nn.LayerNorm(width)
        self.classes = zeroed(nn.Linear(width, len(classes)))
        self.row_names = {"classes": classes.names}

    def forward(self, features: Features, batch: Batch, noise: Noise) -> tuple[Tensor, None]:
        return self._logits(features, batch), None

    def loss(
        self, state: Tensor, solution: Tensor | None, batch: Batch, totals: Tensor
    ) -> dict[str, Tensor]:
        entropy = F.cross_entropy(
            state, batch["label"], reduction="sum", label_smoothing=self.settings.smoothing
        )
        return {"class": entropy / totals[0]}

    def predict(self, features: Features, batch: Batch) -> dict[str, Tensor]:
        """`chances`, [B, classes]."""
        return {"chances": self._logits(features, batch).softmax(-1)}

    def _logits(self, features: Features, batch: Batch) -> Tensor:
        parts = [features.cls]
        for level in features.maps:
            picture = picture_cells(batch["extents"], (level.shape[1], level.shape[2]))[..., None]
            parts.append((level * picture).sum((1, 2), dtype=torch.float32) / picture.sum((1, 2)))
        return self.classes(self.norm(torch.cat(parts, -1))).float()
