"""What the loop asks of a training step, however the model is spread over the devices."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sage.data.batch import Batch
from sage.device import Device
from sage.engine.cluster.group import Group
from sage.engine.recipe import Recipe
from sage.models.layers import Block
from sage.models.model import Model
from sage.ops.fast import choose_forms


@dataclass
class Report:
    """The same on every rank."""

    losses: dict[str, float]
    gradient_norm: float
    skipped: bool
    stop: bool  # some rank was asked to stop


def blocks_of(model: Model) -> list[Block]:
    return [module for module in model.modules() if isinstance(module, Block)]


class Step(ABC):
    def __init__(
        self, model: Model, recipe: Recipe, device: Device, group: Group, steps: int
    ) -> None:
        choose_forms(device.torch, device.dtype)
        self.model = model.to(device.torch).train()
        self.recipe, self.device, self.group, self.steps = recipe, device, group, steps
        group.copy_from_main(model.state_dict().values())
        model.backbone.encoder.requires_grad_(recipe.optimizer.vit_lr_scale > 0)
        for block in blocks_of(model):
            block.recompute = recipe.runtime.activation_checkpointing
        self._totals: Tensor | None = None

    @property
    @abstractmethod
    def path(self) -> str:
        """What the step runs on, in words."""

    @abstractmethod
    def __call__(
        self, batches: Sequence[Batch], step: int, stop: bool = False
    ) -> Callable[[], Report]:
        """Queue a step on these host micro-batches. The result waits for it and reports on it."""

    @abstractmethod
    def weights(self) -> dict[str, Tensor]:
        """The model to score and to ship: with EMA, the average. Every rank must call this."""

    @abstractmethod
    def state(self) -> dict[str, Tensor]:
        """What a run needs beside `weights` to go on. Every rank must call this.

        The keys are `step/`, the optimiser's `moments` and, with EMA, `weight/`, each before a
        parameter's name. They are the same for every strategy and number of devices.
        """

    @abstractmethod
    def restore(self, weights: dict[str, Tensor], state: dict[str, Tensor]) -> None:
        """The inverse of `weights` and `state`."""

    def close(self) -> None:  # noqa: B027
        """Undo whatever would keep it alive once it is dropped."""

    def totals(self, batches: Sequence[Batch]) -> Tensor:
        """The head's counts over the whole step, in a tensor that keeps its address."""
        counts = torch.from_numpy(
            np.array([self.model.head.counts(b) for b in batches], "f4").sum(0)
        )
        if self._totals is None:
            self._totals = torch.empty_like(counts, device=self.device.torch)
        self.group.add_up(self._totals.copy_(counts, non_blocking=True))
        return self._totals.clamp_(min=1)
