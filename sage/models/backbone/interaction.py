"""Deformable attention between the spatial prior's pyramid and the ViT's patches."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sage.models.layers import Block, Conv, DeformableAttention, standardised
from sage.ops.grids import Shapes, cell_centres, to_maps, to_tokens

HEADS = 4


class Interaction(Block):
    """What the tokens of one pyramid read from those of another."""

    def __init__(self, width: int, source_levels: int) -> None:
        super().__init__()
        self.attention = DeformableAttention(width, HEADS, source_levels, width // 2)

    def read(self, query: Tensor, shapes: Shapes, source: Tensor, source_shapes: Shapes) -> Tensor:
        centres = cell_centres(shapes, query.device)
        return self.attention(standardised(query), centres, standardised(source), source_shapes)


class Extractor(Interaction):
    """Writes the ViT's features into the pyramid."""

    def __init__(self, width: int) -> None:
        super().__init__(width, source_levels=1)
        hidden = width // 4
        self.narrow = nn.Linear(width, hidden)
        self.mix = Conv(hidden, hidden, groups=hidden)
        self.widen = nn.Linear(hidden, width, bias=False)  # so that drop path can come before it

    def forward(self, pyramid: Tensor, shapes: Shapes, patches: Tensor, keep: Tensor) -> Tensor:
        """`patches` is a [B, H/16, W/16, C] map; `keep`, [B], scales the feed-forward branch."""
        pyramid = pyramid + self.read(pyramid, shapes, patches.flatten(1, 2), shapes[1:2])
        levels = to_maps(self.narrow(standardised(pyramid)), shapes)
        mixed, _ = to_tokens([self.mix(level) for level in levels])
        return pyramid + self.widen(F.gelu(mixed) * keep.to(mixed.dtype)[:, None, None])


class Injector(Interaction):
    """Writes the pyramid into the ViT's patch tokens. It starts as the identity."""

    def __init__(self, width: int) -> None:
        super().__init__(width, source_levels=3)
        self.gain = nn.Parameter(torch.zeros(width))

    def forward(self, tokens: Tensor, pyramid: Tensor, shapes: Shapes) -> Tensor:
        count = shapes[1][0] * shapes[1][1]
        prefix, patches = tokens[:, :-count], tokens[:, -count:]
        patches = patches + self.gain * self.read(patches, shapes[1:2], pyramid, shapes)
        return torch.cat([prefix, patches], 1)
