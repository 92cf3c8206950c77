"""How strongly the enhancements act over a run: they rise, hold, and fall to nothing."""

import math
from collections.abc import Callable
from typing import Any, Literal

import torch
from pydantic import field_validator
from torch import Tensor

from sage.models.layers import Scheduled
from sage.settings import Fraction, Settings


class AnnealingSettings(Settings):
    schedule: Literal["cosine", "linear", "two_stage", "none"] = "cosine"
    stages: tuple[Fraction, Fraction, Fraction] = (0.1, 0.6, 0.9)
    """When the rise ends, the fall begins and the fall ends, as fractions of the run."""
    floor: Fraction = 0.0

    @field_validator("stages")
    @classmethod
    def _in_order(cls, stages: tuple[float, ...]) -> tuple[float, ...]:
        if not stages[0] <= stages[1] < stages[2]:
            raise ValueError("must be in increasing order")
        return stages

    def strength(self, progress: float) -> float:
        risen, falling, fallen = self.stages
        if self.falls(progress):
            remaining = max(0.0, (fallen - progress) / (fallen - falling))
            return self.floor + (1 - self.floor) * self._ease(remaining)
        if progress < risen and self.schedule in ("cosine", "linear"):
            return self._ease(progress / risen)
        return 1.0

    def falls(self, progress: float) -> bool:
        return self.schedule != "none" and progress >= self.stages[1]

    def _ease(self, share: float) -> float:
        return share if self.schedule == "linear" else (1 - math.cos(math.pi * share)) / 2


class Annealing(Scheduled):
    """The schedule's state on the device. It is saved with the model, and used in inference."""

    strength: Tensor
    falling: Tensor

    def __init__(self, settings: AnnealingSettings) -> None:
        super().__init__()
        self.settings = settings
        self.register_buffer("strength", torch.ones(()))
        self.register_buffer("falling", torch.tensor(False))
        self.is_zero = False  # known on the host, so that inference need not ask the device

    def set_progress(self, progress: float) -> None:
        strength = self.settings.strength(progress)
        self.strength.fill_(strength)
        self.falling.fill_(self.settings.falls(progress))
        self.is_zero = strength == 0

    def curves(self) -> dict[str, Callable[[float], float]]:
        return {"annealing strength": self.settings.strength}

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        super()._load_from_state_dict(*args, **kwargs)
        self.is_zero = bool(self.strength == 0)
