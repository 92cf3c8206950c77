"""Semantic segmentation of circuit boards and other thin structures, scored on connections too."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from scipy import ndimage
from torch import Tensor

from sage.data.generated import write_boards
from sage.data.sample import Classes, Objects, Sample
from sage.data.tiles import Tile
from sage.data.warp import MASK_STRIDE, Warp
from sage.metrics.coco import xywh
from sage.metrics.connectivity import connections, connectivity_metrics, tally
from sage.ops.connectivity import components
from sage.tasks.base import Look
from sage.tasks.drawing import draw_objects, draw_regions
from sage.tasks.maps import picture_logits
from sage.tasks.semantic import SemanticTask, on_canvas, read_positions

FAULTS = Classes(("break", "bridge"), (0, 1))


@dataclass
class Traces:
    map: np.ndarray  # [H, W] of positions in the class list
    labelled: np.ndarray | None = None  # the same from the labels, if there are any

    @cached_property
    def faults(self) -> Objects:
        """Boxes around the breaks and bridges."""
        boxes, kinds = [], []
        if self.labelled is not None:
            links = connections(self.labelled, self.map)
            for kind, regions in enumerate((links.breaks(), links.bridges())):
                for rows, columns in filter(None, ndimage.find_objects(regions)):
                    boxes.append([columns.start, rows.start, columns.stop, rows.stop])
                    kinds.append(kind)
        return Objects(np.array(boxes, float).reshape(-1, 4), np.array(kinds, int))


class OspcTask(SemanticTask):
    """The class with the lowest value is the background, and every other one conducts."""

    head_type = "ospc"
    head_settings = {}
    headline = ("miou", "ccr")
    backbones = ("sage", "swin", "vit")
    stride = MASK_STRIDE
    marks_faults = True

    def generate(self, root: Path, train: int, val: int, size: int, crowded: bool = False) -> None:
        write_boards(root, train, val, size)

    def targets(self, sample: Sample, view: Warp, classes: Classes) -> tuple[dict, dict]:
        """`classes`, [H, W], is -1 where ignored; `regions` counts its connected conductors."""
        canvas = on_canvas(sample, classes, view)
        return {}, {"classes": canvas, "regions": np.array(components(canvas > 0)[0])}

    def class_scores(self, look: Look) -> Tensor:
        return picture_logits(look.outputs["logits"], look.view)

    def decode(
        self, looks: Sequence[Look], sample: Sample, classes: Classes, threshold: float
    ) -> Any:
        return _traces(super().decode(looks, sample, classes, threshold), sample, classes)

    def merge(self, parts: Iterable[tuple[Tile, Any]], sample: Sample, classes: Classes) -> Any:
        merged = super().merge(((tile, found.map) for tile, found in parts), sample, classes)
        return _traces(merged, sample, classes)

    def truth(self, sample: Sample, classes: Classes) -> Traces:
        return Traces(read_positions(sample, classes).clip(min=0))

    def summarise(self, sample: Sample, prediction: Any, classes: Classes) -> Any:
        return self.compare(prediction.labelled, prediction.map, classes)

    def compare(self, truth: np.ndarray, guess: np.ndarray, classes: Classes) -> Any:
        return super().compare(truth, guess, classes), tally(connections(truth, guess))

    def combine(self, comparisons: Iterable[Any], classes: Classes) -> dict[str, float]:
        confusions, tallies = zip(*comparisons, strict=True)
        return super().combine(confusions, classes) | connectivity_metrics(tallies)

    def results(self, prediction: Any, classes: Classes) -> list[dict[str, Any]]:
        faults = zip(prediction.faults.labels, xywh(prediction.faults.boxes).tolist(), strict=True)
        marked = [{"fault": FAULTS.names[kind], "bbox": box} for kind, box in faults]
        return super().results(prediction.map, classes) + marked

    def data_sample(self, prediction: Any, classes: Classes, size: tuple[int, int]) -> Any:
        return super().data_sample(prediction.map, classes, size)

    def portable(self, outputs: dict[str, Tensor]) -> dict[str, Tensor]:
        return {"scores": outputs["logits"]}

    def label_map(self, prediction: Any, classes: Classes) -> Image.Image:
        return super().label_map(prediction.map, classes)

    def draw(self, image: np.ndarray, prediction: Any, classes: Classes) -> Image.Image:
        picture = draw_regions(image, prediction.map - 1, classes.names[1:])
        if not len(prediction.faults):
            return picture
        tinted = np.asarray(picture)
        boxes = (prediction.faults.boxes + np.array([-2, -2, 2, 2])) * (len(tinted) // len(image))
        return draw_objects(tinted, Objects(boxes, prediction.faults.labels), FAULTS)


def _traces(guess: np.ndarray, sample: Sample, classes: Classes) -> Traces:
    bare = sample.label_map is None and sample.objects is None
    return Traces(guess, None if bare else read_positions(sample, classes))
