"""The two frozen ImageNet models that the paper consults."""

from typing import Any

import torch
from torch import Tensor, nn

from sage.models.backbone import timm_models
from sage.models.layers import channels_first
from sage.ops import resize

RESNET, VIT = "resnet50.a1_in1k", "vit_base_patch16_224.augreg2_in21k_ft_in1k"


class Judges(nn.Module):
    def __init__(self, layers: int) -> None:
        super().__init__()
        # Ten are the paper's layers 2 to 11.
        self.layers = range((12 - layers) // 2, (12 + layers) // 2)
        self.build(pretrained=False)

    def build(self, pretrained: bool) -> None:
        self.resnet: Any = timm_models.create(RESNET, pretrained)
        self.vit: Any = timm_models.create(VIT, pretrained)
        self.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> "Judges":
        return super().train(False)

    def features(self, images: Tensor) -> Tensor:
        """[N, 2048] for normalised [N, H, W, 3] images."""
        return self.resnet(channels_first(resize.bilinear(images, (224, 224))))

    def relations(self, images: Tensor) -> Tensor:
        """[B, 196, 196] from 0 to 1: how much each attention weight varies from layer to layer."""
        vit, maps = self.vit, []
        tokens = vit._pos_embed(
            vit.patch_embed(channels_first(resize.bilinear(images, (224, 224))))
        )
        for index, block in enumerate(vit.blocks[: self.layers.stop]):
            if index in self.layers:
                packed = block.attn.qkv(block.norm1(tokens)).unflatten(
                    -1, (3, block.attn.num_heads, -1)
                )
                query, key, _ = packed.permute(2, 0, 3, 1, 4)
                maps.append((query @ key.mT * block.attn.scale).float().softmax(-1)[..., 1:, 1:])
            tokens = block(tokens)
        spread = torch.stack(maps).var(0).mean(1)
        spread = spread - spread.amin((1, 2), keepdim=True)
        return spread / spread.amax((1, 2), keepdim=True).clamp(min=1e-12)
