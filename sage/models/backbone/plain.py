"""A ViT without the adapter: bare, for pre-training, or under OSPC-seg's simple pyramid."""

import math
from pathlib import Path
from typing import Literal

import torch.nn.functional as F
from torch import Tensor, nn

from sage.models.backbone.base import Backbone, Features
from sage.models.backbone.vit import STRIDE, Vit, VitSettings
from sage.models.layers import GroupNorm, channels_first, channels_last, unfold
from sage.settings import Settings

TAPS = (4, 6, 12, 18, 24)
"""The blocks that are read, out of 24."""


class PlainSettings(Settings):
    type: Literal["vit", "bare"]
    vit: VitSettings


class BareVit(Backbone):
    """Computes nothing: its head decides which patches the ViT sees."""

    def __init__(self, settings: PlainSettings, side: int, weights: bool | Path) -> None:
        super().__init__()
        self.settings, self.vit = settings, Vit(settings.vit, weights)

    def forward(self, images: Tensor, *unused: object) -> Features:
        return Features([], images, self)


class VitPyramid(Backbone):
    def __init__(self, settings: PlainSettings, side: int, weights: bool | Path) -> None:
        super().__init__()
        self.vit = Vit(settings.vit, weights)
        self.stem_width = width = self.vit.width
        self.widths = (width,) * 4
        # Each is a 2 x 2 transposed convolution, once unfolded.
        self.doublings = nn.ModuleList(nn.Linear(width, 4 * width) for _ in range(3))
        self.between = nn.Sequential(GroupNorm(width), nn.GELU())

    def forward(self, images: Tensor, *unused: object) -> Features:
        vit, grid = self.vit, (images.shape[1] // STRIDE, images.shape[2] // STRIDE)
        tokens, rope = vit.embed(images)
        layers = []
        for block in vit.blocks:
            layers.append(tokens := block(tokens, rope))
        tapped = (layers[math.ceil(tap * vit.depth / TAPS[-1]) - 1] for tap in TAPS)
        first, second, *taps = (vit.patch_map(t, grid) for t in tapped)
        fine = self.between(unfold(self.doublings[0]((first + second) / 2)))
        maps = [unfold(self.doublings[1](fine)), unfold(self.doublings[2](taps[0])), taps[1]]
        maps.append(channels_last(F.max_pool2d(channels_first(taps[2]), 2)))
        return Features(maps, images, self, stem=maps[0])
