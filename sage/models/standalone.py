"""The backbone for other people's models: channels first, any size, and plain tuples of maps."""

import copy
from pathlib import Path
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from sage.errors import SageError
from sage.models.backbone import Backbone, SageBackbone, SageSettings
from sage.models.backbone.vit import is_vit_name
from sage.models.file import load_model
from sage.models.layers import Scheduled, channels_first, channels_last
from sage.models.model import Model
from sage.models.sizes import FAMILIES, SIZES
from sage.ops.fast import choose_forms
from sage.settings import parse

STRIDES = (4, 8, 16, 32)


class FeatureBackbone(nn.Module):
    """From [B, 3, H, W] RGB, normalised as for ImageNet, to maps at strides 4, 8, 16 and 32."""

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.backbone = backbone
        self.out_channels: tuple[int, ...] = backbone.widths

    @classmethod
    def build(
        cls, size: str = "s", family: str = "dinov2", weights: str = "pretrained", **settings: Any
    ) -> "FeatureBackbone":
        """`weights` is as `--weights`."""
        if size not in SIZES or family not in FAMILIES:
            raise SageError(f"The size is one of {[*SIZES]}, and the family one of {[*FAMILIES]}.")
        values = SIZES[size].backbone("sage", family) | settings
        if is_vit_name(weights):
            values["vit"], weights = {"name": weights}, "pretrained"
        parsed = parse(SageSettings, values, "the backbone's settings")
        published = weights == "pretrained" and not (parsed.vit.width or parsed.vit.depth)
        source = published if weights in ("pretrained", "none") else Path(weights)
        return cls(SageBackbone(parsed, weights=source))

    @classmethod
    def of(cls, model: Model | Path) -> "FeatureBackbone":
        """A copy of a trained model's."""
        model = load_model(model) if isinstance(model, Path) else model
        if not hasattr(model.backbone, "widths"):
            raise SageError(f"A {model.spec.task} model has a bare ViT, which makes no maps.")
        return cls(copy.deepcopy(model.backbone)).train(model.training)

    def set_progress(self, progress: float) -> None:
        """Anneal the enhancements to this fraction of a run. Otherwise they stay as they are."""
        for module in self.modules():
            if isinstance(module, Scheduled):
                module.set_progress(progress)

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        choose_forms(images.device)
        height, width = images.shape[2:]
        padded = F.pad(images, (0, -width % STRIDES[-1], 0, -height % STRIDES[-1]))
        extents = images.new_ones(1, 2).float()
        extents[:, 0], extents[:, 1] = width / padded.shape[3], height / padded.shape[2]
        maps = self.backbone(channels_last(padded), extents).maps
        return tuple(
            channels_first(level[:, : -(-height // stride), : -(-width // stride)]).contiguous()
            for level, stride in zip(maps, STRIDES, strict=True)
        )
