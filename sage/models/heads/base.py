"""What the engine asks of a head."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from torch import Tensor, nn

from sage.data.batch import Batch
from sage.data.sample import Classes
from sage.models.backbone import Backbone, Features
from sage.models.noise import Noise
from sage.settings import Settings


class Head(nn.Module):
    """Trains in three phases: `forward` on the device, `solve` on the host, `loss` on the device.

    `forward` and `loss` may be recorded and replayed, so their shapes must follow from the
    batch's shapes, and they must not read a tensor's value on the host.
    """

    settings_type: ClassVar[type[Settings]]
    row_names: dict[str, tuple[str, ...]]
    """For each layer that has a row a class or keypoint, their names. `--init` matches by them."""

    def __init__(self, settings: Any, backbone: Backbone, classes: Classes) -> None:
        """`backbone` is for its widths. A head does not keep it."""
        super().__init__()
        self.row_names = {}
        self.training_only: Any = None  # a module that checkpoints hold, and model files do not

    def forward(self, features: Features, batch: Batch, noise: Noise) -> tuple[Any, Tensor | None]:
        """Returns whatever `loss` needs, and the tensor for `solve` if there is host work."""
        raise NotImplementedError

    def solve(self, request: np.ndarray, batch: Batch) -> np.ndarray:
        """`batch` is on the host. The result's shape must follow from the request's."""
        raise NotImplementedError

    def counts(self, batch: Batch) -> list[float]:
        """What the losses are averaged over, counted in a batch on the host."""
        return [len(batch["images"])]

    def loss(
        self, state: Any, solution: Tensor | None, batch: Batch, totals: Tensor
    ) -> dict[str, Tensor]:
        """This batch's share of each weighted term.

        `totals` are the `counts` of the whole step, over all devices, and at least 1. A term with a
        slash in its name is only logged.
        """
        raise NotImplementedError

    def predict(self, features: Features, batch: Batch) -> dict[str, Tensor]:
        """Tensors with a row for each image, in the canvas's frame."""
        raise NotImplementedError

    # The rest is optional, and never recorded.

    def start(self, backbone: Backbone) -> None:
        """On rank 0, when a new run's backbone has its first weights."""

    def settle(self, add_up: Callable[[Tensor], None]) -> None:
        """After a step's last micro-batch. `add_up` sums a tensor over all devices."""

    def new_epoch(self) -> None:
        """Before the first step of each pass over the data but the first."""

    def next_stage(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """When the schedule restarts: from the model's weights, those that a fresh model takes."""
        return weights

    def explain(self, features: Features) -> dict[str, Tensor]:
        """Named [B, h, w, 1] maps from 0 to 1, for `sage predict --explain`."""
        return {}
