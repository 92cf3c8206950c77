"""timm's Swin transformer, the encoder of the PDFNet and SAF-SD papers."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field
from torch import Tensor, nn

from sage.models.backbone import timm_models
from sage.models.backbone.base import Backbone, Features
from sage.models.layers import Block
from sage.settings import Settings

NAME = re.compile(r"swin_(tiny|small|base|large)_patch4_window\d+_\d+(\.\w+)?")
Depth = Annotated[int, Field(ge=1, le=18)]


class SwinSettings(Settings):
    name: str = Field(pattern=f"^{NAME.pattern}$")
    width: int | None = Field(default=None, ge=16, le=256, multiple_of=16)
    """Reshapes the named architecture, which then has no pretrained weights."""
    depths: tuple[Depth, Depth, Depth, Depth] | None = None
    """How many of each stage's first blocks are kept."""


class SwinBackboneSettings(Settings):
    type: Literal["swin"] = "swin"
    swin: SwinSettings


class Swin(nn.Module):
    def __init__(self, settings: SwinSettings, side: int, weights: bool | Path) -> None:
        super().__init__()
        # timm's drop path would draw from torch's generator, which no checkpoint holds.
        options: dict[str, Any] = {"img_size": side, "drop_path_rate": 0.0}
        if settings.width:
            options |= {"embed_dim": settings.width, "num_heads": (1, 2, 4, 8)}
        model = timm_models.create(settings.name, weights, **options)
        self.width: int = model.embed_dim
        self.embed, self.norm = model.patch_embed, model.norm
        self.merges = nn.ModuleList(stage.downsample for stage in model.layers)
        stages = zip(model.layers, settings.depths or [None] * 4, strict=True)
        self.stages = nn.ModuleList(nn.Sequential(*map(SwinBlock, s.blocks[:n])) for s, n in stages)
        self.depth = len(self.stages)

    def depth_of(self, parameter_name: str) -> int:
        """For layer decay, which goes by stage."""
        stage = re.match(r"(?:merges|stages)\.(\d)", parameter_name)
        return int(stage[1]) + 1 if stage else 0 if "embed" in parameter_name else self.depth


class SwinBlock(Block):
    def __init__(self, block: Any) -> None:
        super().__init__()
        self.block = block

    def forward(self, maps: Tensor) -> Tensor:
        return self.block(maps)


class SwinBackbone(Backbone):
    def __init__(self, settings: SwinBackboneSettings, side: int, weights: bool | Path) -> None:
        super().__init__()
        self.swin = Swin(settings.swin, side, weights)
        self.stem_width = self.swin.width
        self.widths = tuple(self.swin.width * 2**stage for stage in range(4))

    @property
    def encoder(self) -> Swin:
        return self.swin

    def forward(self, images: Tensor, *unused: object) -> Features:
        maps = [self.swin.embed(images.permute(0, 3, 1, 2))]
        for merge, stage in zip(self.swin.merges, self.swin.stages, strict=True):
            maps.append(stage(merge(maps[-1])))
        return Features([*maps[1:4], self.swin.norm(maps[4])], images, self, stem=maps[0])
