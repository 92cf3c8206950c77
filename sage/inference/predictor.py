"""Runs a model over images, in batches."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm

from sage.data.batch import Batch
from sage.data.loader import default_workers, testing_batches
from sage.data.sample import Sample
from sage.device import Device
from sage.errors import SageError
from sage.models.model import Model
from sage.ops.deformable import choose_form
from sage.tasks import get_task


class Predictor:
    def __init__(self, model: Model, device: Device, workers: int | None = None) -> None:
        choose_form(device.torch)
        self.model = model.to(device.torch).eval()
        self.device = device
        self.task = get_task(model.spec.task)
        self.workers = default_workers(device) if workers is None else workers
        pixels = 2**23 if device.asynchronous else 2**19
        self.batch = min(max(pixels // model.spec.image.size**2, 1), 32)

    @torch.no_grad()
    def network(self, batch: Batch) -> dict[str, Tensor]:
        """The head's outputs, on the device."""
        with self.device.autocast():
            return self.model(batch.to(self.device.torch))

    def predict(
        self,
        samples: Sequence[Sample],
        threshold: float = 0.0,
        on_error: Callable[[SageError], None] | None = None,
        share: slice = slice(None),
    ) -> Iterator[tuple[Sample, Any]]:
        """Each sample with its prediction, nearly in order.

        An unreadable image raises, unless there is an `on_error` to hand it to. `share`
        picks one rank's part of the work.
        """
        image = self.model.spec.image
        batches = testing_batches(samples, image, self.batch, self.device, self.workers, share)
        total, hidden = len(range(len(samples))[share]), True if share.start else None
        with tqdm(total=total, unit="image", leave=False, disable=hidden) as bar:
            for batch in batches:
                if isinstance(batch, SageError):
                    if on_error is None:
                        raise batch
                    on_error(batch)
                    continue
                outputs = self.network(batch)
                for row, (sample, warp) in enumerate(zip(batch.samples, batch.warps, strict=True)):
                    mine = {name: tensor[row] for name, tensor in outputs.items()}
                    yield sample, self.task.decode(mine, warp, threshold)
                bar.update(len(batch.samples))
