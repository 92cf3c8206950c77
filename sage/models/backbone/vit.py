"""A timm ViT, opened up so that the adapter can work between its blocks."""

import re
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from pydantic import Field, field_validator
from torch import Tensor, nn

from sage.models.backbone import timm_models
from sage.models.backbone.vit_block import StreamNorm, VitBlock
from sage.models.layers import Block, channels_first, channels_last
from sage.ops import resize
from sage.ops.constants import constant
from sage.ops.rotary import rotary_table
from sage.settings import Settings

STRIDE = 16

# timm also takes hub addresses and folders as names; a model file must not send it there.
_NAME = re.compile(r"vit_(tiny|small|base|large|huge|giant)(\w*_dinov[23]\w*|_patch16_224)(\.\w+)?")


def is_vit_name(name: str) -> bool:
    return bool(_NAME.fullmatch(name))


class VitSettings(Settings):
    name: str = "vit_small_patch14_reg4_dinov2"
    width: int | None = Field(default=None, ge=32, le=2048, multiple_of=32)
    """`width` and `depth` reshape the named architecture, which then has no pretrained weights."""
    depth: int | None = Field(default=None, ge=4, le=48, multiple_of=4)

    @field_validator("name")
    @classmethod
    def _known(cls, name: str) -> str:
        if not is_vit_name(name):
            raise ValueError("must be one of timm's DINOv2, DINOv3 or plain patch16_224 ViTs")
        return name


class Vit(nn.Module):
    """Tokens are [B, prefix + H/16 * W/16, C]: CLS, then the registers, then the patches."""

    def __init__(self, settings: VitSettings, weights: bool | Path = False) -> None:
        """`weights` is True for the hub's, a file, or False for random ones."""
        super().__init__()
        self.timm = _create(settings, weights)
        self.timm.blocks = nn.ModuleList(VitBlock(block) for block in self.timm.blocks)
        self.timm.norm = StreamNorm(self.timm.norm)
        self.embedding, self.reading = Embedding(), Reading()
        self.width: int = self.timm.embed_dim
        self.depth = len(self.timm.blocks)
        self.prefix: int = self.timm.num_prefix_tokens

    def embed(self, images: Tensor) -> tuple[Tensor, Tensor | None]:
        """The tokens of normalised [B, H, W, 3] images, and DINOv3's rotary table."""
        grid = images.shape[1] // STRIDE, images.shape[2] // STRIDE
        return self.embed_on(images, grid)

    def embed_on(self, images: Tensor, grid: tuple[int, int]) -> tuple[Tensor, Tensor | None]:
        vit = self.timm
        prefix = torch.cat([t for t in (vit.cls_token, vit.reg_token) if t is not None], 1)
        rope, table = None, vit.pos_embed
        if table is None:
            rope = _rotary_table(vit.rope, grid, self.prefix, images.device)
        else:
            if not vit.no_embed_class:
                prefix, table = prefix + table[:, : self.prefix], table[:, self.prefix :]
            with torch.autocast(images.device.type, enabled=False):
                table = resize.bicubic(table.unflatten(1, vit.patch_embed.grid_size), grid)
        return self.embedding(images, grid, vit.patch_embed.proj, prefix, table), rope

    def embed_quadrants(self, images: Tensor) -> tuple[Tensor, Tensor | None]:
        """As `embed`, for each image's four quadrants enlarged to its size: [4B, tokens, C]."""
        batch, height, width, _ = images.shape
        quadrants = images.reshape(batch, 2, height // 2, 2, width // 2, 3).transpose(2, 3)
        return self.embed_on(quadrants.flatten(0, 2), (height // STRIDE, width // STRIDE))

    @property
    def blocks(self) -> Any:
        return self.timm.blocks

    def norm(self, tokens: Tensor) -> Tensor:
        return self.timm.norm(tokens)

    def patch_map(self, tokens: Tensor, grid: tuple[int, int]) -> Tensor:
        """The normalised patch tokens, as [B, *grid, C]."""
        return self.reading(tokens, self.prefix, self.timm.norm).unflatten(1, grid)

    def depth_of(self, parameter_name: str) -> int:
        """For layer decay: 0 for embeddings, 1 to `depth` for blocks, `depth` for the last norm."""
        if block := re.search(r"blocks\.(\d+)\.", parameter_name):
            return int(block[1]) + 1
        return self.depth if parameter_name.startswith("timm.norm.") else 0


class Embedding(Block):
    def forward(
        self,
        images: Tensor,
        grid: tuple[int, int],
        projection: Any,
        prefix: Tensor,
        table: Tensor | None,
    ) -> Tensor:
        """`table` is the [1, *grid, C] position embedding, if there is one."""
        patch = projection.kernel_size[0]
        size = grid[0] * patch, grid[1] * patch
        if size != images.shape[1:3]:  # a patch of 14 px then stands for 16, with unchanged weights
            images = channels_last(F.interpolate(channels_first(images), size, mode="bilinear"))
        # The convolution as a matrix product, which is several times as fast.
        cut = images.unflatten(1, (-1, patch)).unflatten(3, (-1, patch)).transpose(2, 3)
        kernel = channels_last(projection.weight).flatten(1)
        patches = F.linear(cut.flatten(3).flatten(1, 2), kernel, projection.bias)
        patches = patches.to(prefix.dtype) if table is None else patches + table.flatten(1, 2)
        return torch.cat([prefix.expand(images.shape[0], -1, -1), patches], 1)


class Reading(Block):
    def forward(self, tokens: Tensor, prefix: int, norm: nn.Module) -> Tensor:
        return norm(tokens[:, prefix:])


@constant
def _rotary_table(rope: Any, grid: tuple[int, int], prefix: int, device: torch.device) -> Tensor:
    # timm builds it on the host at every call, which a graph cannot record.
    return rotary_table(rope.get_embed(shape=list(grid)).to(device), prefix)


def _create(settings: VitSettings, weights: bool | Path) -> Any:
    options: dict[str, Any] = {}
    if settings.width:
        options |= {"embed_dim": settings.width, "num_heads": settings.width // 32}
    if settings.depth:
        options["depth"] = settings.depth
    if not weights and "dino" in settings.name:
        options["init_values"] = 0.1  # DINO's layer scale of 1e-5 would mute every block for long
    return timm_models.create(settings.name, weights, **options)
