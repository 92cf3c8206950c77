"""Detection and instance segmentation."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from sage.data import masks
from sage.data.formats import coco, coco_results
from sage.data.formats.layout import DataSettings
from sage.data.generated import write_instances
from sage.data.sample import Classes, Objects, Sample, mask_column
from sage.data.targets import object_targets
from sage.data.warp import MASK_STRIDE, Warp
from sage.errors import SageError
from sage.metrics.coco import coco_metrics
from sage.ops.boxes import cxcywh_to_xyxy
from sage.tasks.base import Look, Task
from sage.tasks.drawing import draw_objects
from sage.tasks.maps import PIXELS_AT_ONCE, picture_logits, stretch


class ObjectTask(Task):
    finds_boxes = True

    def __init__(self, masks: bool) -> None:
        self.masks = masks
        self.head_settings = {"masks": masks}
        self.kinds = ("mask", "box") if masks else ("box",)
        self.headline = tuple(f"{kind}_{name}" for kind in self.kinds for name in ("ap", "ap50"))

    def generate(self, root: Path, train: int, val: int, size: int, crowded: bool = False) -> None:
        write_instances(root, train, val, size, crowded)

    def targets(self, sample: Sample, view: Warp, classes: Classes) -> tuple[dict, dict]:
        assert sample.objects is not None
        return object_targets(sample.objects, view, self.masks), {}

    def decode(
        self, looks: Sequence[Look], sample: Sample, classes: Classes, threshold: float
    ) -> Objects:
        warp, outputs = looks[0].view, looks[0].outputs
        box_scores = scores = outputs["scores"]
        if self.masks:
            logits = picture_logits(outputs["masks"], warp)
            scores = box_scores * _mask_quality(logits)
        keep = (scores >= threshold) & (box_scores > 0)
        boxes = cxcywh_to_xyxy(outputs["boxes"][keep]).cpu().numpy() * np.tile(warp.canvas, 2)
        found = Objects(warp.boxes_back(boxes), outputs["labels"][keep].cpu().numpy())
        found.scores = scores[keep].cpu().numpy()
        if self.masks:
            found.box_scores = box_scores[keep].cpu().numpy()
            found.masks = mask_column(_encode_masks(logits[keep], warp))
        return found[np.argsort(-found.scores, kind="stable")]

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

    def results(self, prediction: Objects, classes: Classes) -> list[dict[str, Any]]:
        return coco_results.to_results(prediction, classes)

    def draw(self, image: np.ndarray, prediction: Objects, classes: Classes) -> Image.Image:
        return draw_objects(image, prediction, classes)


def _score(
    samples: Sequence[Sample], found: Mapping, classes: Classes, kinds: Sequence[str]
) -> dict[str, float]:
    scored = (coco_metrics(samples, found, classes, kind) for kind in kinds)
    return {name: value for metrics in scored for name, value in metrics.items()}


def _mask_quality(logits: Tensor) -> Tensor:
    """The mean probability inside each of [N, H, W] masks."""
    inside = logits > 0
    return (logits.sigmoid() * inside).sum((1, 2)) / inside.sum((1, 2)).clamp(min=1)


def _encode_masks(logits: Tensor, warp: Warp) -> list[dict]:
    """Enlarge the picture's logits straight to the original image, a few masks at a time."""
    columns, rows = stretch(warp, MASK_STRIDE, logits.device)
    encoded = []
    step = max(PIXELS_AT_ONCE // (len(rows) * len(columns)), 1)
    for start in range(0, len(logits), step):
        transposed = (logits[start : start + step] @ columns.T).mT @ rows.T
        encoded += masks.encode((transposed > 0).cpu().numpy())
    return encoded
