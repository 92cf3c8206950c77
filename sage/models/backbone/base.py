"""What a head and the engine ask of a backbone."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn


@dataclass
class Features:
    """A backbone fills in what it has."""

    maps: list[Tensor]  # [B, H/s, W/s, C] for the strides s = 4, 8, 16, 32
    images: Tensor  # [B, H, W, 3], normalised
    backbone: "Backbone"  # for a head that runs it again, or runs a part of it
    stem: Any = None  # [B, H/4, W/4, C]: the shallowest features
    saliency: Any = None  # [B, H/16, W/16, 1], from 0 to 1
    cls: Any = None  # [B, C]


class Backbone(nn.Module):
    """Its `forward` takes normalised images, their extents and noise, and returns `Features`."""

    widths: tuple[int, ...]
    """The channels of the four maps."""
    stem_width: int

    @property
    def encoder(self) -> Any:
        """The pretrained part, which learns at its own rate. It has `depth` and `depth_of`."""
        return self.vit
