"""Detection and instance segmentation."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from sage.data.formats import coco, coco_results
from sage.data.generated import write_instances
from sage.data.sample import Classes, Objects, Sample, mask_column
from sage.data.settings import DataSettings
from sage.data.targets import object_targets
from sage.data.tiles import Tile
from sage.data.warp import ImageSettings, Warp
from sage.errors import SageError
from sage.metrics.coco import coco_metrics
from sage.ops.boxes import cxcywh_to_xyxy
from sage.tasks.base import Look, Task
from sage.tasks.drawing import draw_objects
from sage.tasks.maps import encode_masks
from sage.tasks.merging import merge_objects

RANKED = {
    "scores": "[batch, N], from 0 to 1, in no order",
    "labels": "[batch, N]: positions in class_names",
}


class FindingTask(Task):
    """What the tasks whose prediction is a detector's `Objects` share."""

    finds_boxes = takes_tiles = ranks = True
    fits = ("long", "none")

    def own_tile(self, settings: ImageSettings) -> int | None:
        return settings.size if settings.fit == "none" else None

    def merge(
        self, parts: Iterable[tuple[Tile, Objects]], sample: Sample, classes: Classes
    ) -> Objects:
        assert sample.size is not None
        return merge_objects(parts, sample.size)

    def results(self, prediction: Objects, classes: Classes) -> list[dict[str, Any]]:
        return coco_results.to_results(prediction, classes)

    def draw(self, image: np.ndarray, prediction: Objects, classes: Classes) -> Image.Image:
        return draw_objects(image, prediction, classes)


class ObjectTask(FindingTask):
    def __init__(self, masks: bool) -> None:
        self.masks = masks
        self.head_settings = {"masks": masks}
        self.kinds = ("mask", "box") if masks else ("box",)
        self.headline = tuple(f"{kind}_{name}" for kind in self.kinds for name in ("ap", "ap50"))
        self.outputs = RANKED | {
            "boxes": "[batch, N, 4]: x1, y1, x2, y2 in fractions of the canvas"
        }
        if masks:
            self.outputs["masks"] = (
                "[batch, N, height/4, width/4]: enlarge, then take those over 0.5"
            )

    def generate(self, root: Path, train: int, val: int, size: int, crowded: bool = False) -> None:
        write_instances(root, train, val, size, crowded)

    def targets(self, sample: Sample, view: Warp, classes: Classes) -> tuple[dict, dict]:
        assert sample.objects is not None
        return object_targets(sample.objects, view, self.masks), {}

    def decode(
        self, looks: Sequence[Look], sample: Sample, classes: Classes, threshold: float
    ) -> Objects:
        warp, outputs = looks[0].view, looks[0].outputs
        # One read of the device for all that is small.
        columns = [
            outputs.get("mask_scores", outputs["scores"]),
            outputs["scores"],
            outputs["labels"],
        ]
        table = torch.column_stack([*columns, cxcywh_to_xyxy(outputs["boxes"])]).cpu().numpy()
        rows = np.flatnonzero((table[:, 0] >= threshold) & (table[:, 1] > 0))
        rows = rows[np.argsort(-table[rows, 0], kind="stable")]
        boxes = warp.boxes_back(table[rows, 3:] * np.tile(warp.canvas, 2))
        found = Objects(boxes, table[rows, 2].astype(np.int64), scores=table[rows, 0])
        if self.masks:
            found.box_scores = table[rows, 1]
            found.masks = mask_column(encode_masks(outputs["masks"][rows.tolist()], warp))
        return found

    def score(
        self, samples: Sequence[Sample], found: Mapping[int | str, Any], classes: Classes
    ) -> dict[str, float]:
        return _score(samples, found, classes, self.kinds)

    def score_files(
        self, truth: Path, predictions: Path, settings: DataSettings | None = None
    ) -> dict[str, float]:
        file = coco.CocoFile(truth)
        samples, classes, found, fields = coco_results.read_results(predictions, file)
        if self.masks and "segmentation" not in fields:
            raise SageError(f"{predictions} has entries without masks. Score it as 'detect'.")
        kinds = self.kinds if "bbox" in fields else self.kinds[:1]
        metrics = _score(samples, found, classes, kinds)
        if self.headline[0] not in metrics:
            raise SageError(f"{truth} has no {kinds[0]} labels to score against.")
        return metrics

    def portable(self, outputs: dict[str, Tensor]) -> dict[str, Tensor]:
        outputs = outputs | {"boxes": cxcywh_to_xyxy(outputs["boxes"])}
        if self.masks:
            outputs |= {"scores": outputs["mask_scores"], "masks": outputs["masks"].sigmoid()}
        return outputs


def _score(
    samples: Sequence[Sample], found: Mapping, classes: Classes, kinds: Sequence[str]
) -> dict[str, float]:
    scored = (coco_metrics(samples, found, classes, kind) for kind in kinds)
    return {name: value for metrics in scored for name, value in metrics.items()}
