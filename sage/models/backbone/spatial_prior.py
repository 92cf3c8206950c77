"""The small convolutional network that supplies what a stride of 16 loses."""

import torch.nn.functional as F
from torch import Tensor, nn

from sage.models.layers import Block, Conv, channels_first, channels_last


class SpatialPrior(Block):
    def __init__(self, width: int, outputs: tuple[int, ...], norm: type[nn.Module]) -> None:
        super().__init__()

        def unit(inputs: int, channels: int, stride: int = 1) -> nn.Module:
            return nn.Sequential(
                Conv(inputs, channels, stride, bias=False), norm(channels), nn.ReLU()
            )

        widths = (width, 2 * width, 4 * width, 4 * width)
        self.stem = nn.Sequential(unit(3, width, 2), unit(width, width), unit(width, width))
        self.stages = nn.ModuleList(unit(widths[i], widths[i + 1], 2) for i in range(3))
        # Each projection's bias is its level's embedding.
        self.projections = nn.ModuleList(map(nn.Linear, widths, outputs))

    def forward(self, images: Tensor) -> list[Tensor]:
        """[B, H, W, 3] to maps at strides 4, 8, 16 and 32."""
        maps = [channels_last(F.max_pool2d(channels_first(self.stem(images)), 3, 2, 1))]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        return [project(level) for project, level in zip(self.projections, maps, strict=True)]
