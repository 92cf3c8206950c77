"""Semantic segmentation. A prediction is an [H, W] map of positions in the class list."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from sage.data import masks
from sage.data.batch import Example
from sage.data.formats import label_maps
from sage.data.generated import write_semantic
from sage.data.parallel import in_parallel
from sage.data.sample import Classes, Sample
from sage.data.settings import DataSettings
from sage.data.targets import segment_targets
from sage.data.tiles import Tile
from sage.data.warp import MASK_STRIDE, ImageSettings, Warp
from sage.errors import SageError
from sage.metrics.pixels import confusion, pixel_metrics
from sage.ops import resize
from sage.tasks import data_samples
from sage.tasks.base import Look, Task
from sage.tasks.drawing import draw_regions
from sage.tasks.maps import picture_logits, strips, to_host
from sage.tasks.merging import merge_maps

logger = logging.getLogger(__name__)

LARGEST_WHOLE = 2048


class SemanticTask(Task):
    head_settings = {"masks": True, "softmax": True, "per_query": True}
    headline = ("miou", "pixel_accuracy")
    fits = ("long", "short", "none")
    takes_tiles = True
    outputs = {"scores": "[batch, classes, h, w] over the canvas: enlarge, then take the highest"}
    stride = MASK_STRIDE // 2
    """Of `class_scores`. Masks are enlarged this far before their sigmoid, to keep thin things."""

    def generate(self, root: Path, train: int, val: int, size: int, crowded: bool = False) -> None:
        write_semantic(root, train, val, size, crowded)

    def targets(self, sample: Sample, view: Warp, classes: Classes) -> tuple[dict, dict]:
        segments = read_positions(sample, classes, view)
        return segment_targets(segments, np.arange(len(classes)), view)

    def views(self, settings: ImageSettings, sample: Sample, size: tuple[int, int]) -> list[Warp]:
        return Warp.windows(size, settings)

    def decode(
        self, looks: Sequence[Look], sample: Sample, classes: Classes, threshold: float
    ) -> np.ndarray:
        warp = looks[0].view
        width, height = (-(-length // self.stride) for length in warp.scaled)
        total = torch.zeros(len(classes), height + 1, width + 1, device=looks[0].device)
        windows = total.new_zeros(total.shape[1:])
        for look in looks:
            scores = self.class_scores(look)
            x, y = (start // self.stride for start in look.view.crop)
            total[:, y : y + scores.shape[1], x : x + scores.shape[2]] += scores
            windows[y : y + scores.shape[1], x : x + scores.shape[2]] += 1
        mean = (total / windows)[:, :height, :width]
        return to_host([strip.argmax(-1) for strip in strips(mean, warp, self.stride)])

    def class_scores(self, look: Look) -> Tensor:
        """[classes, h, w] at `stride`."""
        logits = picture_logits(look.outputs["masks"], look.view)
        return _weighted_masks(logits[None], look.outputs["chances"][None])[0]

    def own_tile(self, settings: ImageSettings) -> int | None:
        """Windows are averaged, but all at once. So a large image goes a tile of them at a time."""
        return max(LARGEST_WHOLE, settings.size) if settings.fit == "none" else None

    def merge(self, parts: Iterable[tuple[Tile, Any]], sample: Sample, classes: Classes) -> Any:
        assert sample.size is not None
        kind = np.min_scalar_type(-len(classes))
        return merge_maps(((tile, values.astype(kind)) for tile, values in parts), sample.size)

    def truth(self, sample: Sample, classes: Classes) -> Any:
        return read_positions(sample, classes)

    def summarise(self, sample: Sample, prediction: np.ndarray, classes: Classes) -> Any:
        return self.compare(read_positions(sample, classes), prediction, classes)

    def compare(self, truth: np.ndarray, guess: np.ndarray, classes: Classes) -> Any:
        return confusion(truth, guess, len(classes))

    def combine(self, comparisons: Iterable[Any], classes: Classes) -> dict[str, float]:
        return pixel_metrics(comparisons, classes.names)

    def score(
        self, samples: Sequence[Sample], found: Mapping[int | str, Any], classes: Classes
    ) -> dict[str, float]:
        return self.combine(found.values(), classes)

    def score_files(
        self, truth: Path, predictions: Path, settings: DataSettings | None = None
    ) -> dict[str, float]:
        """Both are folders of masks, matched by name."""
        pairs = label_maps.paired_results(truth, predictions)
        ignore = settings.ignore_index if settings else None
        above = [folder / "objectInfo150.txt" for folder in truth.resolve().parents[:2]]
        labelled = label_maps.ade20k_classes(above if ignore is None else ())
        if labelled is None:
            labels = [label for label, _ in pairs]
            surveys = in_parallel(label_maps.survey, labels)
            labelled = label_maps.classes_in(labels, surveys, ignore, truth)
        logger.info(label_maps.describe(labelled))
        # A class that is only predicted counts too, with an IoU of 0.
        surveys = in_parallel(label_maps.survey, [guess for _, guess in pairs])
        guessed = {value for mask in surveys for value in mask.values}
        extra = tuple(sorted(guessed - {*labelled.ids, *labelled.ignored}))
        classes = replace(
            labelled, names=(*labelled.names, *map(str, extra)), ids=(*labelled.ids, *extra)
        )

        def compare(pair: tuple[Path, Path]) -> Any:
            maps = [label_maps.positions(label_maps.read_values(p), classes, p) for p in pair]
            if maps[0].shape != maps[1].shape:
                raise SageError(f"{pair[1]} does not have the size of {pair[0]}.")
            return self.compare(maps[0], maps[1], classes)

        return self.combine(in_parallel(compare, pairs), classes)

    def results(self, prediction: np.ndarray, classes: Classes) -> list[dict[str, Any]]:
        return [
            {"category_id": classes.ids[label], "category_name": classes.names[label], "area": area}
            for label, area in enumerate(_areas(prediction, len(classes)))
            if area
        ]

    def data_sample(self, prediction: Any, classes: Classes, size: tuple[int, int]) -> Any:
        return data_samples.of_label_map(prediction)

    def portable(self, outputs: dict[str, Tensor]) -> dict[str, Tensor]:
        return {"scores": _weighted_masks(outputs["masks"], outputs["chances"])}

    def label_map(self, prediction: np.ndarray, classes: Classes) -> Image.Image:
        return label_maps.to_image(np.array(classes.ids), prediction)

    def draw(self, image: np.ndarray, prediction: np.ndarray, classes: Classes) -> Image.Image:
        return draw_regions(image, prediction, classes.names)

    def draw_example(self, example: Example, classes: Classes) -> Image.Image:
        regions = on_canvas(example.sample, classes, example.view)  # type: ignore[arg-type]
        return draw_regions(example.image, regions, classes.names)


def _weighted_masks(logits: Tensor, chances: Tensor) -> Tensor:
    """[B, classes, 2h, 2w]: each of [B, Q, h, w] masks, weighted by its chance of each class."""
    maps = logits.permute(0, 2, 3, 1)
    cover = resize.bilinear(maps, (2 * maps.shape[1], 2 * maps.shape[2])).sigmoid()
    return (chances.mT @ cover.flatten(1, 2).mT).unflatten(-1, cover.shape[1:3])


def _areas(positions: np.ndarray, count: int) -> list[int]:
    """By strips, since counting widens every value to 64 bits."""
    parts = np.array_split(positions, positions.size // 2**22 + 1)
    return np.sum([np.bincount(part.ravel(), minlength=count) for part in parts], 0).tolist()


def on_canvas(sample: Sample, classes: Classes, warp: Warp) -> np.ndarray:
    """As `read_positions`, with the padding ignored."""
    canvas = np.full(warp.canvas[::-1], -1, np.int32)
    canvas[: warp.extent[1], : warp.extent[0]] = read_positions(sample, classes, warp)
    return canvas


def read_positions(sample: Sample, classes: Classes, warp: Warp | None = None) -> np.ndarray:
    """The sample's label map as positions in the class list, or -1; with `warp`, on its canvas."""
    if sample.label_map is None:
        painted = masks.paint(sample, background=0)
        return warp.label_map(painted) if warp else painted
    values = label_maps.read_values(sample.label_map)
    return label_maps.positions(
        warp.label_map(values) if warp else values, classes, sample.label_map
    )
