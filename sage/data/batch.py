"""Examples padded to a few fixed shapes: what the device sees."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from sage.data.sample import Sample
from sage.data.warp import View

NOISE_LENGTH = 2048
"""How many random numbers travel with each training image."""


@dataclass
class Example:
    """One warped image, on the host."""

    sample: Sample
    view: View
    image: np.ndarray  # [H, W, 3] uint8 RGB
    objects: dict[str, np.ndarray] = field(default_factory=dict)  # targets with a row an object
    targets: dict[str, np.ndarray] = field(default_factory=dict)  # targets of one fixed shape


@dataclass
class Batch:
    """Images that share a canvas.

    `tensors` always has `images`, [B, H, W, 3] uint8, and `extents`, [B, 2]: each picture's
    width and height as a fraction of the canvas. In training it also has `noise`, and targets
    padded to [B, slots, ...], of which `valid` marks the leading, filled ones.
    """

    tensors: dict[str, Tensor]
    paths: Sequence[Path] = ()

    def __getitem__(self, name: str) -> Tensor:
        return self.tensors[name]

    @property
    def signature(self) -> tuple:
        """Batches with equal signatures can use the same recorded graph."""
        return tuple((name, tensor.shape) for name, tensor in self.tensors.items())

    def map(self, change: Callable[[Tensor], Tensor]) -> "Batch":
        return replace(self, tensors={name: change(t) for name, t in self.tensors.items()})

    def to(self, device: torch.device) -> "Batch":
        return self.map(lambda tensor: tensor.to(device, non_blocking=True))

    def pin_memory(self) -> "Batch":
        return self.map(Tensor.pin_memory)


def slots_for(objects: int) -> int:
    """8, 32, 128, ...: so few sizes that each can have its own compiled loss and graph."""
    slots = 8
    while slots < objects:
        slots *= 4
    return slots


def collate(examples: Sequence[Example]) -> Batch:
    arrays = {
        "images": np.stack([example.image for example in examples]),
        "extents": np.array([np.divide(e.view.extent, e.view.canvas) for e in examples], "f4"),
    }
    for name in examples[0].targets:
        arrays[name] = np.stack([example.targets[name] for example in examples])
    if examples[0].objects:
        counts = np.array([len(example.objects["labels"]) for example in examples])
        arrays["valid"] = valid = np.arange(slots_for(counts.max())) < counts[:, None]
        for name, first in examples[0].objects.items():
            arrays[name] = np.zeros((*valid.shape, *first.shape[1:]), first.dtype)
            arrays[name][valid] = np.concatenate([example.objects[name] for example in examples])
    return Batch(
        {name: torch.from_numpy(array) for name, array in arrays.items()},
        [example.sample.path for example in examples],
    )
