"""EMLR pre-training: rebuild a teacher's view of local windows from the patches left unmasked."""

import copy
from typing import Annotated

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from sage.data.batch import NOISE_LENGTH, Batch
from sage.data.sample import Classes
from sage.models.backbone import Backbone, Features
from sage.models.backbone.vit import STRIDE, Vit
from sage.models.backbone.vit_block import VitBlock
from sage.models.heads.base import Head
from sage.models.heads.query.positions import sine
from sage.models.noise import Noise
from sage.ops.constants import constant
from sage.ops.grids import cell_centres, take
from sage.settings import Settings


class EmlrSettings(Settings):
    width: int = Field(default=512, ge=32, le=1024, multiple_of=32)
    depth: int = Field(default=8, ge=1, le=24)
    masked: float = Field(default=0.75, gt=0, lt=1)
    windows: tuple[Annotated[int, Field(ge=2)], ...] = Field(
        default=(5, 7, 9), min_length=1, max_length=8
    )
    """Their sides, in patches. One as large as the grid gives global reconstruction."""


class EmlrHead(Head):
    settings_type = EmlrSettings

    def __init__(self, settings: EmlrSettings, backbone: Backbone, classes: Classes) -> None:
        from timm.models.vision_transformer import Block as TimmBlock

        super().__init__(settings, backbone, classes)
        self.settings, vit, width = settings, backbone.encoder, settings.width
        self.teacher = copy.deepcopy(vit).requires_grad_(False)
        self.embed = nn.Linear(vit.width, width)
        self.mask_token = nn.Parameter(0.02 * torch.randn(width))
        self.blocks = nn.ModuleList(
            VitBlock(TimmBlock(width, width // 32, qkv_bias=True)) for _ in range(settings.depth)
        )
        self.output = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, vit.width))

    def start(self, backbone: Backbone) -> None:
        self.teacher.load_state_dict(backbone.encoder.state_dict())

    def next_stage(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """At the breakpoint the student becomes the teacher, and all else starts afresh."""
        student = {n: t for n, t in weights.items() if n.startswith("backbone.vit.")}
        return {n.replace("backbone.vit.", "head.teacher.", 1): t for n, t in student.items()}

    def forward(self, features: Features, batch: Batch, noise: Noise) -> tuple[Tensor, None]:
        return self._errors(features, noise), None

    def loss(
        self, state: Tensor, solution: Tensor | None, batch: Batch, totals: Tensor
    ) -> dict[str, Tensor]:
        return {"reconstruction": state.sum() / totals[0]}

    def predict(self, features: Features, batch: Batch) -> dict[str, Tensor]:
        """`loss`, [B], under one fixed mask and set of windows."""
        table = _fixed_noise(features.images.device).expand(len(features.images), -1)
        return {"loss": self._errors(features, Noise(table))}

    def _errors(self, features: Features, noise: Noise) -> Tensor:
        """[B]: the mean error of the masked patches in each image's windows."""
        images = features.images
        grid = images.shape[1] // STRIDE, images.shape[2] // STRIDE
        draws = noise.uniform(grid[0] * grid[1])
        visible = draws.topk(max(round(draws.shape[1] * (1 - self.settings.masked)), 1)).indices
        seen = self.embed(_encode(features.backbone.encoder, images, [visible])[0])
        tokens = self.mask_token.to(seen.dtype).expand(*draws.shape, -1)
        tokens = tokens.scatter(1, visible[..., None].expand_as(seen), seen)
        # Scaled so that the fastest wave turns by about a radian from patch to patch.
        tokens = tokens + sine(
            cell_centres((grid,), images.device) * (max(grid) / 6), seen.shape[-1] // 2
        )
        masked = torch.ones_like(draws).scatter(1, visible, 0)

        windows = [_window(grid, side, noise.uniform(2)) for side in self.settings.windows]
        with torch.no_grad():
            targets = torch.cat(_encode(self.teacher, images, windows), 1).float()
            targets = F.layer_norm(targets, targets.shape[-1:])
        rebuilt = torch.cat([self._decode(take(tokens, window)) for window in windows], 1)
        errors = F.smooth_l1_loss(rebuilt.float(), targets, reduction="none", beta=2.0).mean(-1)
        counted = masked.gather(1, torch.cat(windows, 1))
        return (errors * counted).sum(1) / counted.sum(1).clamp(min=1)

    def _decode(self, tokens: Tensor) -> Tensor:
        for block in self.blocks:
            tokens = block(tokens, None)
        return self.output(tokens)


def _encode(vit: Vit, images: Tensor, subsets: list[Tensor]) -> list[Tensor]:
    """The ViT's output for each [B, n] set of patches, seen alone but in their own places."""
    embedded, rope = vit.embed(images)
    prefix = torch.arange(vit.prefix, device=images.device).expand(images.shape[0], -1)
    outputs = []
    for subset in subsets:
        rows = torch.cat([prefix, subset + vit.prefix], 1)
        tokens, turns = take(embedded, rows), None if rope is None else rope[0, rows]
        for block in vit.blocks:
            tokens = block(tokens, turns)
        outputs.append(vit.norm(tokens)[:, vit.prefix :])
    return outputs


def _window(grid: tuple[int, int], side: int, draws: Tensor) -> Tensor:
    """[B, n]: the patches of a square that lies where [B, 2] uniform `draws` put it."""
    rows, columns = (
        (draws[:, axis, None] * (cells - min(side, cells) + 1)).long()
        + torch.arange(min(side, cells), device=draws.device)
        for axis, cells in enumerate(grid)
    )
    return (rows[:, :, None] * grid[1] + columns[:, None, :]).flatten(1)


@constant
def _fixed_noise(device: torch.device) -> Tensor:
    return torch.rand(1, NOISE_LENGTH, generator=torch.Generator().manual_seed(0)).to(device)
