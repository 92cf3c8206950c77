"""The stream of training batches."""

import signal
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import cv2
import numpy as np
import torch
from torch.utils.data import DataLoader

from sage.cores import usable_cores
from sage.data.batch import NOISE_LENGTH, Batch, Example, collate
from sage.data.sample import Sample
from sage.device import STOP_SIGNALS, Device
from sage.errors import SageError

Augment = Callable[[Sample, np.random.Generator], Example]


@dataclass(frozen=True)
class Stream:
    """An endless, shuffled sequence of augmented examples, cut into steps.

    An example depends on the seed and its position alone. So a run resumes at any step at no
    cost, and sees the same data however a step is split among ranks, workers and micro-batches.
    """

    samples: Sequence[Sample]
    augment: Augment
    seed: int
    batch: int
    micro_batch: int
    rank: int = 0
    ranks: int = 1

    def __getitem__(self, step: int) -> list[Batch]:
        examples = [self.example(position) for position in self.positions(step)]
        starts = range(0, len(examples), self.micro_batch)
        return [collate(examples[start : start + self.micro_batch]) for start in starts]

    def positions(self, step: int) -> range:
        """This rank's share of a step."""
        return range(step * self.batch + self.rank, (step + 1) * self.batch, self.ranks)

    def epoch(self, step: int) -> int:
        return step * self.batch // len(self.samples)

    def index(self, position: int) -> int:
        epoch, offset = divmod(position, len(self.samples))
        return int(_order(self.seed, epoch, len(self.samples))[offset])

    def example(self, position: int) -> Example:
        rng = np.random.default_rng([self.seed, 1, position])
        noise = rng.random(NOISE_LENGTH, np.float32)
        example = self.augment(self.samples[self.index(position)], rng)
        example.targets["noise"] = noise
        return example


@lru_cache(maxsize=2)
def _order(seed: int, epoch: int, length: int) -> np.ndarray:
    return np.random.default_rng([seed, 0, epoch]).permutation(length)


def training_steps(
    stream: Stream, steps: range, device: Device, workers: int
) -> Generator[list[Batch], None, None]:
    """The micro-batches of each of `steps`, on the host."""
    for loaded in _in_workers(stream.__getitem__, steps, device, workers):
        if isinstance(loaded, SageError):
            raise loaded
        yield loaded


def default_workers(device: Device, ranks_on_node: int = 1) -> int:
    """On a CPU, workers would only take cores from the model."""
    if not device.asynchronous:
        return 0
    return max(1, min(8, usable_cores() // ranks_on_node - 1))


@dataclass(frozen=True)
class _Source(torch.utils.data.Dataset):
    load: Callable[[int], Any]

    def __getitem__(self, key: int) -> Any:
        try:
            return self.load(key)
        except SageError as error:
            return error  # raised in a worker, it would come back wrapped in a traceback


def _in_workers(load: Callable[[int], Any], keys: range, device: Device, workers: int) -> Iterator:
    loader = DataLoader(
        _Source(load),
        batch_size=None,
        sampler=keys,
        num_workers=workers,
        pin_memory=device.asynchronous,
        worker_init_fn=_start_worker,
        generator=torch.Generator(),  # or starting the loader would draw from the global one
    )
    items: Any = iter(loader)
    try:
        yield from items
    finally:
        # A traceback can keep them alive until exit, where they would ignore the SIGTERM.
        if workers > 0:
            items._shutdown_workers()


def _start_worker(index: int) -> None:
    cv2.setNumThreads(0)
    # Schedulers signal every process of a job, and a rank needs its workers until it has saved.
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
