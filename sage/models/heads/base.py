"""What the engine asks of a head."""

from typing import Any, ClassVar

import numpy as np
from torch import Tensor, nn

from sage.data.batch import Batch
from sage.data.sample import Classes
from sage.models.backbone import Features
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

    def __init__(self, settings: Any, widths: tuple[int, ...], classes: Classes) -> None:
        """`widths` are the channels of the backbone's four maps."""
        super().__init__()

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

        `totals` are the `counts` of the whole step, over all devices, and at least 1.
        """
        raise NotImplementedError

    def predict(self, features: Features, batch: Batch) -> dict[str, Tensor]:
        """Tensors with a row for each image, in the canvas's frame."""
        raise NotImplementedError
