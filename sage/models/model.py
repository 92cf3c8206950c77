"""The one model class, and the plain data that describes a model."""

from pathlib import Path
from typing import Any

import torch
from pydantic import model_validator
from torch import Tensor, nn

from sage.data.batch import Batch
from sage.data.sample import Classes
from sage.data.settings import DataSettings
from sage.data.warp import ImageSettings
from sage.models.backbone import BACKBONES, BackboneSettings, Features
from sage.models.heads import HEADS
from sage.models.layers import Scheduled, resized_like
from sage.models.noise import Noise
from sage.settings import Settings

IMAGENET_MEAN = (123.675, 116.28, 103.53)
IMAGENET_STD = (58.395, 57.12, 57.375)


class ModelSpec(Settings):
    """Everything but the weights that is needed to rebuild a model and to feed it."""

    task: str
    size: str
    image: ImageSettings
    backbone: BackboneSettings
    head_type: str
    head: dict[str, Any]
    classes: Classes
    data: DataSettings = DataSettings()
    """Which labels and split it was scored on, so that testing takes the same. It has no paths."""

    @model_validator(mode="after")
    def _check(self) -> "ModelSpec":
        if self.head_type not in HEADS:
            raise ValueError(f"head_type must be one of {', '.join(HEADS)}")
        HEADS[self.head_type].settings_type.model_validate(self.head)
        return self


class Model(nn.Module):
    """A backbone and a head."""

    mean: Tensor
    std: Tensor

    def __init__(self, spec: ModelSpec, weights: bool | Path = False) -> None:
        """`weights` is for the encoder: True for the hub's, a file, or False for random ones."""
        super().__init__()
        self.spec = spec
        self.backbone = BACKBONES[spec.backbone.type][1](spec.backbone, spec.image.size, weights)
        kind = HEADS[spec.head_type]
        settings = kind.settings_type.model_validate(spec.head)
        self.head = kind(settings, self.backbone, spec.classes)
        self.register_buffer("mean", torch.tensor(IMAGENET_MEAN), persistent=False)
        self.register_buffer("std", torch.tensor(IMAGENET_STD), persistent=False)
        self._scheduled = [module for module in self.modules() if isinstance(module, Scheduled)]

    def set_progress(self, progress: float) -> None:
        """Set every schedule to this fraction of the run."""
        for module in self._scheduled:
            module.set_progress(progress)

    def forward(self, batch: Batch, mode: str = "predict") -> dict[str, Tensor]:
        """The head's predictions or, with `mode="loss"`, the three training phases in a row."""
        if mode == "predict":
            return self.head.predict(self._features(batch), batch)
        if mode != "loss":
            raise ValueError(f"mode must be 'predict' or 'loss', not {mode!r}")
        state, request = self.begin(batch)
        host, solution = batch.map(Tensor.cpu), None
        if request is not None:
            solution = torch.from_numpy(self.head.solve(request.cpu().numpy(), host))
            solution = solution.to(request.device)
        totals = self.mean.new_tensor(self.head.counts(host)).clamp(min=1)
        return self.head.loss(state, solution, batch, totals)

    def begin(self, batch: Batch) -> tuple[Any, Tensor | None]:
        """The first training phase: see `Head.forward`."""
        noise = Noise(batch["noise"])
        return self.head(self._features(batch, noise), batch, noise)

    def explain(self, batch: Batch) -> dict[str, Tensor]:
        """Named [B, H, W, 1] maps from 0 to 1: the CLS saliency if any, and the head's own."""
        features = self._features(batch)
        maps = {} if features.saliency is None else {"CLS saliency": features.saliency}
        maps |= self.head.explain(features)
        return {name: resized_like(values, features.images) for name, values in maps.items()}

    def _features(self, batch: Batch, noise: Noise | None = None) -> Features:
        images = (batch["images"] - self.mean) / self.std
        return self.backbone(images, batch["extents"], noise)
