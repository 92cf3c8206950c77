"""Mixes the backbone's maps across scales, and makes the features that masks are read from."""

import torch
from torch import Tensor, nn

from sage.models.heads.query.positions import sine
from sage.models.heads.query.settings import QuerySettings
from sage.models.layers import (
    Block,
    Conv,
    DeformableAttention,
    GroupNorm,
    LayerNorm,
    resized_like,
)
from sage.ops.grids import Shapes, cell_centres, to_maps, to_tokens
from sage.ops.rectified import rectified_linear


class PixelDecoder(nn.Module):
    def __init__(self, settings: QuerySettings, widths: tuple[int, ...]) -> None:
        super().__init__()
        self.inputs = LevelInputs(widths, settings.width, settings.levels)
        self.level_embedding = nn.Parameter(torch.randn(settings.levels, settings.width))
        self.layers = nn.ModuleList(EncoderLayer(settings) for _ in range(settings.encoder_layers))
        self.mask_features = MaskFeatures(widths[0], settings.width) if settings.masks else None

    def forward(self, maps: list[Tensor]) -> tuple[Tensor, Shapes, Tensor | None]:
        """The [B, K, C] memory, its levels' shapes, and [B, H/4, W/4, C] mask features."""
        memory, shapes = to_tokens(self.inputs(maps))
        places = sine(cell_centres(shapes, memory.device), memory.shape[-1] // 2)
        levels = zip(self.level_embedding, shapes, strict=True)
        places = places + torch.cat([row.expand(h * w, -1) for row, (h, w) in levels])
        places = places.to(memory.dtype)
        for layer in self.layers:
            memory = layer(memory, places, shapes)
        if self.mask_features is None:
            return memory, shapes, None
        return memory, shapes, self.mask_features(maps[0], to_maps(memory, shapes)[0])


class LevelInputs(Block):
    worth_compiling = False

    def __init__(self, widths: tuple[int, ...], width: int, levels: int) -> None:
        super().__init__()
        self.sources = (1, 2, 3) if levels == 3 else (0, 1, 2, 3, 3)
        layers: list[nn.Module] = [nn.Linear(widths[i], width) for i in self.sources[:4]]
        layers += [Conv(widths[i], width, stride=2) for i in self.sources[4:]]
        self.layers = nn.ModuleList(nn.Sequential(layer, GroupNorm(width)) for layer in layers)

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        return [layer(maps[i]) for layer, i in zip(self.layers, self.sources, strict=True)]


class EncoderLayer(Block):
    def __init__(self, settings: QuerySettings) -> None:
        super().__init__()
        width = settings.width
        self.attention = DeformableAttention(width, settings.heads, settings.levels)
        self.attention_norm = LayerNorm(width)
        self.widen = nn.Linear(width, settings.encoder_ffn)
        self.narrow = nn.Linear(settings.encoder_ffn, width)
        self.ffn_norm = LayerNorm(width)

    def forward(self, tokens: Tensor, places: Tensor, shapes: Shapes) -> Tensor:
        centres = cell_centres(shapes, tokens.device)
        read = self.attention(tokens + places, centres, tokens, shapes)
        tokens = self.attention_norm(tokens + read)
        hidden = rectified_linear(tokens, self.widen.weight, self.widen.bias)
        return self.ffn_norm(tokens + self.narrow(hidden))


class MaskFeatures(Block):
    worth_compiling = False

    def __init__(self, fine_width: int, width: int) -> None:
        super().__init__()
        self.lateral = nn.Sequential(nn.Linear(fine_width, width, bias=False), GroupNorm(width))
        self.output = nn.Sequential(
            Conv(width, width, bias=False), GroupNorm(width, rectify=True), nn.Linear(width, width)
        )

    def forward(self, fine: Tensor, finest_memory: Tensor) -> Tensor:
        context = resized_like(finest_memory, fine)
        return self.output(self.lateral(fine) + context)
