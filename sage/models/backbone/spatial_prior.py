"""The small convolutional network that supplies what a stride of 16 loses."""

import torch.nn.functional as F
from torch import Tensor, nn

from sage.models.layers import Block, channels_first, channels_last, conv_unit


class SpatialPrior(Block):
    worth_compiling = False

    def __init__(self, width: int, outputs: tuple[int, ...], norm: str) -> None:
        super().__init__()

        widths = (width, 2 * width, 4 * width, 4 * width)
        self.stem = nn.Sequential(
            conv_unit(3, width, norm, stride=2),
            conv_unit(width, width, norm),
            conv_unit(width, width, norm),
        )
        self.stages = nn.ModuleList(
            conv_unit(widths[i], widths[i + 1], norm, stride=2) for i in range(3)
        )
        # Each projection's bias is its level's embedding.
        self.projections = nn.ModuleList(map(nn.Linear, widths, outputs))

    def forward(self, images: Tensor) -> list[Tensor]:
        """[B, H, W, 3] to the stem's map, then the outputs at strides 4, 8, 16 and 32."""
        maps = [channels_last(F.max_pool2d(channels_first(self.stem(images)), 3, 2, 1))]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        levels = zip(self.projections, maps, strict=True)
        return [maps[0], *(project(level) for project, level in levels)]
