"""The one source of a model's random numbers."""

from math import prod

import torch
from torch import Tensor

from sage.errors import SageError


class Noise:
    """Deals out the uniform numbers that travel with each image of a batch.

    They were drawn on the host from the image's position in the stream. So they are the same on
    any device, however the batch is split, after a resume, and in a replayed graph.
    """

    def __init__(self, table: Tensor) -> None:
        self.table = table
        self.used = 0

    @classmethod
    def fresh(cls, images: int, length: int, device: torch.device) -> "Noise":
        """From torch's generator, for a backbone that is used without a `Batch`."""
        return cls(torch.rand(images, length, device=device))

    def uniform(self, *shape: int) -> Tensor:
        """[B, *shape] in [0, 1)."""
        start, self.used = self.used, self.used + prod(shape)
        if self.used > self.table.shape[1]:
            raise SageError(
                "The model needs more random numbers than an image carries. Lower --size."
            )
        return self.table[:, start : self.used].reshape(len(self.table), *shape)

    def keep(self, rate: float, *shape: int) -> Tensor:
        """[B, *shape] dropout factors."""
        return (self.uniform(*shape) >= rate) / (1 - rate)
