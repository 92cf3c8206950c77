"""Runs a model over images, in batches."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm

from sage.data.batch import Batch
from sage.data.loader import Chunk, default_workers, testing_chunks
from sage.data.sample import Sample
from sage.device import Device
from sage.errors import SageError
from sage.models.model import Model
from sage.ops.deformable import choose_form
from sage.tasks import get_task
from sage.tasks.base import Look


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
        """Each sample with its prediction, in order.

        An unreadable image raises, unless there is an `on_error` to hand it to. `share` picks one
        rank's part of the work.
        """
        spec = self.model.spec
        views = partial(self.task.views, spec.image)
        chunks = testing_chunks(samples, views, self.batch, self.device, self.workers, share)
        total, hidden = len(range(len(samples))[share]), True if share.start else None
        with tqdm(total=total, unit="image", leave=False, disable=hidden) as bar, closing(chunks):
            for chunk in chunks:
                for error in chunk.errors:
                    if on_error is None:
                        raise error
                    on_error(error)
                for (sample, _), looks in zip(chunk.samples, self._look(chunk), strict=True):
                    yield sample, self.task.decode(looks, sample, spec.classes, threshold)
                    bar.update()

    def _look(self, chunk: Chunk) -> list[list[Look]]:
        looks = [[Look(view, {}) for view in views] for _, views in chunk.samples]
        for batch, rows in zip(chunk.batches, chunk.rows, strict=True):
            for name, tensor in self.network(batch).items():
                for (sample, view), row in zip(rows, tensor, strict=True):
                    looks[sample][view].outputs[name] = row
        return looks
