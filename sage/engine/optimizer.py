"""The optimiser's settings, its parameter groups and its learning-rate schedule."""

import math
from collections import defaultdict
from typing import Any, Literal

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import nn

from sage.device import Device
from sage.models.model import Model
from sage.settings import Fraction, Settings


class OptimizerSettings(Settings):
    type: Literal["AdamW", "Adam", "SGD"] = "AdamW"
    lr: PositiveFloat = 1e-4
    betas: tuple[Fraction, Fraction] = (0.9, 0.999)
    """The first is also SGD's momentum."""
    weight_decay: NonNegativeFloat = 0.05
    vit_lr_scale: NonNegativeFloat = 0.1
    """0 freezes the ViT, which saves its backward pass."""
    layer_decay: Fraction = 1.0
    """Each ViT block learns at this fraction of the rate of the block after it."""
    clip: PositiveFloat | None = 0.01
    """The largest norm of the whole gradient."""

    @property
    def moments(self) -> tuple[str, ...]:
        """The names of the optimiser's tensors for each parameter."""
        return ("momentum_buffer",) if self.type == "SGD" else ("exp_avg", "exp_avg_sq")

    def build(self, groups: list[dict[str, Any]], device: Device) -> torch.optim.Optimizer:
        if self.type == "SGD":  # which an NPU does not have fused
            return torch.optim.SGD(groups, momentum=self.betas[0], fused=device.optimizer_skips)
        kind = torch.optim.AdamW if self.type == "AdamW" else torch.optim.Adam
        return kind(groups, betas=self.betas, fused=True, capturable=device.recorder() is not None)


class ScheduleSettings(Settings):
    type: Literal["WarmupPolyLR", "WarmupMultiStepLR", "WarmupCosineLR"] = "WarmupPolyLR"
    warmup: Fraction = 0.01
    """As a fraction of the run, so that `--steps` rescales it."""
    warmup_start: Fraction = 0.001
    power: NonNegativeFloat = 0.9
    milestones: tuple[Fraction, ...] = ()
    """For WarmupMultiStepLR: the fractions of the run at which the rate falls to a tenth."""
    floor: Fraction = 0.0
    """For WarmupCosineLR: where it ends, as a fraction of the rate."""
    restarts: tuple[Fraction, ...] = ()
    """The fractions of the run at which a new stage begins, with a fresh optimiser and schedule."""

    def stage(self, progress: float) -> tuple[float, float]:
        """Where the stage that holds `progress` begins and ends."""
        start = max((edge for edge in self.restarts if edge <= progress), default=0)
        return start, min((edge for edge in self.restarts if edge > progress), default=1)

    def factor(self, progress: float) -> float:
        """The learning rate, as a fraction of the base rate."""
        start, end = self.stage(progress)
        progress = (progress - start) / (end - start)
        warmed = min(progress / self.warmup, 1) if self.warmup else 1
        if self.type == "WarmupPolyLR":
            decay = (1 - progress) ** self.power
        elif self.type == "WarmupCosineLR":
            decay = self.floor + (1 - self.floor) * (1 + math.cos(math.pi * progress)) / 2
        else:
            decay = 0.1 ** sum(progress >= milestone for milestone in self.milestones)
        return (self.warmup_start + (1 - self.warmup_start) * warmed) * decay


def parameter_groups(model: Model, settings: OptimizerSettings) -> list[dict[str, Any]]:
    """One group for each distinct rate and decay: fused optimisers slow down with many groups."""
    vit = model.backbone.encoder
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
