"""The five branches whose maps are the model's knowledge. Only training uses them."""

import torch
from torch import Tensor, nn

from sage.models.heads.saf_sd.settings import SafSdSettings
from sage.models.layers import Block, conv_unit, resized_like
from sage.models.noise import Noise

DILATIONS = (3, 6, 12, 18, 24)
DROPOUT = 0.1


class Branches(nn.Module):
    def __init__(self, settings: SafSdSettings) -> None:
        super().__init__()
        width, norm = settings.width, settings.norm
        self.width = width
        self.contexts = nn.ModuleList(
            DenseAspp(width, norm) for _ in range(5 * settings.dense_aspp)
        )
        self.fusions = nn.ModuleList(
            conv_unit(width, width, norm) for _ in range(4 * settings.affm)
        )
        self.outputs = nn.ModuleList(nn.Linear(width, 1) for _ in range(5))

    def forward(self, levels: list[Tensor], noise: Noise | None) -> Tensor:
        """From the fused map and the four levels, [B, H/4, W/4, 5] float32 logits."""
        levels = list(levels)
        for index, context in enumerate(self.contexts):
            keep = None if noise is None else noise.keep(DROPOUT, len(DILATIONS), self.width)
            levels[index] = context(levels[index], keep)
        for index in reversed(range(len(self.fusions))):
            own, deeper = levels[index], resized_like(levels[index + 1], levels[index])
            levels[index] = self.fusions[index](own * deeper + own + deeper)
        pairs = zip(self.outputs, levels, strict=True)
        return torch.cat([resized_like(output(x), levels[0]) for output, x in pairs], -1).float()


class DenseAspp(Block):
    def __init__(self, width: int, norm: str) -> None:
        super().__init__()
        self.steps = nn.ModuleList(
            nn.Sequential(
                conv_unit(width * (index + 1), 2 * width, norm, kernel=1),
                conv_unit(2 * width, width, norm, dilation=dilation),
            )
            for index, dilation in enumerate(DILATIONS)
        )
        self.output = conv_unit(width * (len(DILATIONS) + 1), width, norm, kernel=1)

    def forward(self, maps: Tensor, keep: Tensor | None) -> Tensor:
        """`keep`, [B, steps, C], drops whole channels."""
        for index, step in enumerate(self.steps):
            new = step(maps)
            if keep is not None:
                new = new * keep[:, index, None, None].to(new.dtype)
            maps = torch.cat([maps, new], -1)
        return self.output(maps)
