"""Runs a model over images: in batches, in tiles where they are large, and in constant memory."""

import logging
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass, field, replace
from itertools import accumulate, groupby, islice, takewhile
from typing import Any

from sage.data.batch import Example, collate
from sage.data.images import read_image, size_of
from sage.data.loader import default_workers
from sage.data.parallel import ahead
from sage.data.sample import Sample
from sage.data.tiles import Tile, cut_into_tiles
from sage.device import Device
from sage.errors import OnError, SageError, handing_over
from sage.inference.network import Network
from sage.models.model import Model
from sage.tasks import get_task
from sage.tasks.base import Look

logger = logging.getLogger(__name__)

LARGER_THAN_VIDEO = 4096
FAR_LARGER = 4
"""Than the training images: tiles may then be what the user wants."""


@dataclass
class _Loaded:
    sample: Sample
    examples: list[Example] = field(default_factory=list)  # one a view
    tiles: list[Tile] = field(default_factory=list)  # in their place, for a large image
    error: SageError | None = None
    looks: dict[int, Look] = field(default_factory=dict)  # by view, as each is queued
    beside: AbstractContextManager = field(default_factory=nullcontext)  # for decoding them

    def is_queued(self) -> bool:
        return len(self.looks) == len(self.examples)


class Predictor:
    def __init__(self, model: Model, device: Device, workers: int | None = None) -> None:
        self.network, self.device = Network(model, device), device
        self.model, self.task = self.network.model, get_task(model.spec.task)
        self.workers = default_workers(device) if workers is None else workers
        pixels = 2**23 if device.asynchronous else 2**19
        self.batch = min(max(pixels // model.spec.image.size**2, 1), 32)
        self._hinted = False

    def predict(
        self,
        samples: Iterable[Sample],
        threshold: float = 0.0,
        on_error: OnError = None,
        share: slice = slice(None),
        tile: int | None = None,
    ) -> Iterator[tuple[Sample, Any]]:
        """Each sample with its prediction, in order.

        An unreadable image raises, unless there is an `on_error` to hand it to. `share` picks one
        rank's part of the work. `tile` is a side in pixels, or 0 for the training images' own.
        """
        spec = self.model.spec
        # Several batches' worth, where images have several canvases to be sorted into.
        length, side = self.batch * (4 if spec.image.test_size else 1), self.tile_side(tile)
        # Whole runs are shared out, so that an image has the same neighbours on any ranks.
        runs = islice(_runs(samples, length), share.start, None, share.step)
        mine = (sample for run in runs for sample in run)
        with closing(ahead(lambda s: self._load(s, side), mine, self.workers, length)) as loaded:
            for item in self._queued(_by_views(loaded, length)):
                with handing_over(on_error):
                    yield item.sample, self._finish(item, threshold)

    def tile_side(self, tile: int | None) -> int | None:
        spec = self.model.spec
        own = self.task.own_tile(spec.image)
        if tile is None or tile is False:
            return own
        if not self.task.takes_tiles:
            raise SageError(f"A {spec.task} model looks at whole images, and takes no tiles.")
        if tile in (0, True):
            return own or spec.data.side or spec.image.size
        if not tile >= 32:
            raise SageError(f"A tile must be at least 32 px wide, not {tile}.")
        return int(min(tile, own or tile))  # a model that never shrinks images sees no more

    def _load(self, sample: Sample, side: int | None) -> _Loaded:
        try:
            if side is not None and max(size := size_of(sample)) > side:
                return _Loaded(sample, tiles=cut_into_tiles(size, side))  # read in its turn
            image = read_image(sample)
        except SageError as error:
            return _Loaded(sample, error=error)
        size = image.shape[1], image.shape[0]
        if side is None:
            self._hint_at_tiles(sample, size)
        views = self.task.views(self.model.spec.image, sample, size)
        return _Loaded(sample, [Example(sample, view, view.image(image)) for view in views])

    def _hint_at_tiles(self, sample: Sample, size: tuple[int, int]) -> None:
        usual = self.model.spec.data.side
        large = usual and max(size) > max(FAR_LARGER * usual, LARGER_THAN_VIDEO)
        if large and self.task.takes_tiles and not self._hinted:
            self._hinted = True
            logger.warning(
                f"{sample.path} is {max(size)} px long, and training's images were about {usual}. "
                "It is shrunk to fit. If it shows more ground at the same scale, use --tile."
            )

    def _queued(self, runs: Iterable[list[_Loaded]]) -> Iterator[_Loaded]:
        """The items in order, a batch late, so that the device has work while they are decoded."""
        waiting: deque[_Loaded] = deque()
        for run in runs:
            waiting.extend(run)
            for views in self._batches(run) or [[]]:  # a run without any must move the queue too
                ready = sum(1 for _ in takewhile(_Loaded.is_queued, waiting))
                if views:
                    self._look(views)
                for _ in range(ready):
                    yield waiting.popleft()
        yield from waiting

    def _batches(self, run: Sequence[_Loaded]) -> list[list[tuple[_Loaded, int]]]:
        """Views that share a canvas, each as its item and its number there, earliest first."""
        batches: list[list[tuple[_Loaded, int]]] = []
        newest: dict[tuple[int, int], list] = {}
        for item in run:
            for number, example in enumerate(item.examples):
                canvas = example.view.canvas
                if canvas not in newest or len(newest[canvas]) == self.batch:
                    newest[canvas] = []
                    batches.append(newest[canvas])
                newest[canvas].append((item, number))
        return batches

    def _look(self, views: Sequence[tuple[_Loaded, int]]) -> None:
        batch = collate([item.examples[number] for item, number in views])
        outputs = self.network(batch.pin_memory() if self.device.asynchronous else batch)
        for (item, number), *rows in zip(views, *outputs.values(), strict=True):
            own = dict(zip(outputs, rows, strict=True))
            item.looks[number] = Look(item.examples[number].view, own)
            item.beside = self.device.beside()

    def _finish(self, item: _Loaded, threshold: float) -> Any:
        sample, classes = item.sample, self.model.spec.classes
        if item.error is not None:
            raise item.error
        if not item.tiles:
            looks = [item.looks.pop(number) for number in range(len(item.examples))]
            with item.beside:
                return self.task.decode(looks, sample, classes, threshold)
        image = read_image(sample)
        side = max(*item.tiles[0].size, 32)  # so that none is cut up again
        parts = (Sample(sample.path, sample.id, pixels=image[tile.area]) for tile in item.tiles)
        found = (prediction for _, prediction in self.predict(parts, threshold, tile=side))
        whole = replace(sample, size=(image.shape[1], image.shape[0]))
        return self.task.merge(zip(item.tiles, found, strict=True), whole, classes)


def _by_views(loaded: Iterable[_Loaded], most: int) -> Iterator[list[_Loaded]]:
    """Runs, cut short by their views: all outputs are held, and an image may have dozens."""
    for run in _runs(loaded, most):
        ends = accumulate(len(item.examples) for item in run)
        for _, part in groupby(
            zip(ends, run, strict=True), lambda pair: max(pair[0] - 1, 0) // most
        ):
            yield [item for _, item in part]


def _runs(items: Iterable[Any], length: int) -> Iterator[list[Any]]:
    remaining = iter(items)
    while run := list(islice(remaining, length)):
        yield run
