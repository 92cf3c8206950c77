"""MMSegmentation's UPerHead under OSPC-seg's two losses."""

import logging
import warnings
from typing import Any, Literal

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor, nn

from sage.data.batch import Batch
from sage.data.sample import Classes
from sage.models.backbone import Backbone, Features
from sage.models.heads.base import Head
from sage.models.heads.ospc.losses import DynamicFocal, connectivity_loss, find_faults
from sage.models.layers import Block, channels_first, channels_last, resized_like
from sage.models.noise import Noise
from sage.settings import Settings

DROPOUT = 0.1


class OspcSettings(Settings):
    width: int = Field(default=512, ge=16, le=1024, multiple_of=16)
    norm: Literal["group", "batch"] = "group"
    dynamic_weights: bool = True
    """Off, the focal loss weighs all classes alike."""
    alpha: PositiveFloat = 0.25
    gamma: NonNegativeFloat = 2.0
    """With 0, an `alpha` of 1 and no dynamic weights, the loss is plain cross-entropy."""
    focal_weight: NonNegativeFloat = 0.7
    connectivity_weight: NonNegativeFloat = 0.3
    """0 switches the connectivity loss off, and with it the step's read of the device."""


class OspcHead(Head):
    settings_type = OspcSettings

    def __init__(self, settings: OspcSettings, backbone: Backbone, classes: Classes) -> None:
        super().__init__(settings, backbone, classes)
        self.settings = settings
        self.uper = Uper(backbone.widths, settings.width, settings.norm)
        self.classes = nn.Linear(settings.width, len(classes))
        self.focal = DynamicFocal(
            len(classes), settings.dynamic_weights, settings.alpha, settings.gamma
        )
        self.row_names = {"classes": classes.names}

    def counts(self, batch: Batch) -> list[float]:
        return [(batch["classes"].numpy() >= 0).sum(), batch["regions"].numpy().sum()]

    def forward(
        self, features: Features, batch: Batch, noise: Noise
    ) -> tuple[Tensor, Tensor | None]:
        maps = self.uper(features.maps)
        maps = maps * noise.keep(DROPOUT, 1, 1, maps.shape[-1]).to(maps.dtype)
        logits = resized_like(self.classes(maps), features.images).float()
        return logits, logits.argmax(-1) > 0 if self.settings.connectivity_weight else None

    def solve(self, request: np.ndarray, batch: Batch) -> np.ndarray:
        return find_faults(batch["classes"].numpy(), request)

    def loss(
        self, state: Tensor, solution: Tensor | None, batch: Batch, totals: Tensor
    ) -> dict[str, Tensor]:
        settings, log_chances = self.settings, state.log_softmax(-1)
        terms = {
            "focal": settings.focal_weight * self.focal(log_chances, batch["classes"]) / totals[0]
        }
        if solution is not None:
            faults = connectivity_loss(log_chances, solution)
            terms["connectivity"] = settings.connectivity_weight * faults / totals[1]
        return terms

    def settle(self, add_up: Any) -> None:
        add_up(self.focal.tally)
        self.focal.epoch_tally += self.focal.tally
        self.focal.tally.zero_()

    def new_epoch(self) -> None:
        self.focal.new_epoch()

    def predict(self, features: Features, batch: Batch) -> dict[str, Tensor]:
        """`logits`, [B, classes, H/4, W/4]."""
        return {"logits": channels_first(self.classes(self.uper(features.maps))).float()}


class Uper(Block):
    """UPerHead up to its classifier. Its own dropout would draw from torch's generator."""

    def __init__(self, widths: tuple[int, ...], width: int, norm: str) -> None:
        super().__init__()
        self.head = _uper_head()(
            in_channels=list(widths),
            in_index=[0, 1, 2, 3],
            channels=width,
            num_classes=3,
            dropout_ratio=0,
            loss_decode=[],
            norm_cfg={"type": "GN", "num_groups": 4} if norm == "group" else {"type": "BN"},
        )
        self.head.conv_seg = nn.Identity()

    def forward(self, maps: list[Tensor]) -> Tensor:
        return channels_last(self.head([channels_first(level) for level in maps]))


def _uper_head() -> Any:
    # Importing it brings warnings about compiled operators that this head does not use.
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            from mmseg.models.decode_heads import UPerHead
    finally:
        logging.disable(logging.NOTSET)
    return UPerHead
