"""The optimiser's settings, its parameter groups and its learning-rate schedule."""

from collections import defaultdict
from typing import Any, Literal

from pydantic import NonNegativeFloat, PositiveFloat
from torch import nn

from sage.models.model import Model
from sage.settings import Fraction, Settings


class OptimizerSettings(Settings):
    type: Literal["AdamW"] = "AdamW"
    lr: PositiveFloat = 1e-4
    betas: tuple[Fraction, Fraction] = (0.9, 0.999)
    weight_decay: NonNegativeFloat = 0.05
    vit_lr_scale: NonNegativeFloat = 0.1
    """0 freezes the ViT, which saves its backward pass."""
    layer_decay: Fraction = 1.0
    """Each ViT block learns at this fraction of the rate of the block after it."""
    clip: PositiveFloat | None = 0.01
    """The largest norm of the whole gradient."""


class ScheduleSettings(Settings):
    type: Literal["WarmupPolyLR", "WarmupMultiStepLR"] = "WarmupPolyLR"
    warmup: Fraction = 0.01
    """As a fraction of the run, so that `--steps` rescales it."""
    warmup_start: Fraction = 0.001
    power: NonNegativeFloat = 0.9
    milestones: tuple[Fraction, ...] = ()
    """For WarmupMultiStepLR: the fractions of the run at which the rate falls to a tenth."""

    def factor(self, progress: float) -> float:
        """The learning rate, as a fraction of the base rate."""
        warmed = min(progress / self.warmup, 1) if self.warmup else 1
        if self.type == "WarmupPolyLR":
            decay = (1 - progress) ** self.power
        else:
            decay = 0.1 ** sum(progress >= milestone for milestone in self.milestones)
        return (self.warmup_start + (1 - self.warmup_start) * warmed) * decay


def parameter_groups(model: Model, settings: OptimizerSettings) -> list[dict[str, Any]]:
    """One group for each distinct rate and decay: fused optimisers slow down with many groups."""
    vit = model.backbone.vit
    depths = {parameter: vit.depth_of(name) for name, parameter in vit.named_parameters()}
    groups = defaultdict(list)
    for module in model.modules():
        for name, parameter in module.named_parameters(recurse=False):
            if not parameter.requires_grad:
                continue
            lr = settings.lr
            if parameter in depths:
                lr *= settings.vit_lr_scale * settings.layer_decay ** (
                    vit.depth - depths[parameter]
                )
            # Only the matrices of layers decay: no norm, bias, embedding, gate or mixture does.
            decays = name == "weight" and isinstance(module, nn.Linear | nn.Conv2d)
            groups[lr, settings.weight_decay * decays].append(parameter)
    return [
        {"params": group, "lr": lr, "weight_decay": decay} for (lr, decay), group in groups.items()
    ]
