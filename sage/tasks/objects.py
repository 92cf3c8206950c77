"""Detection and instance segmentation."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from sage.data import masks
from sage.data.batch import Example
from sage.data.formats import coco, coco_results, read_dataset
from sage.data.images import read_image
from sage.data.sample import Classes, Dataset, Objects, Sample, Split, mask_column
from sage.data.shapes import write_shapes
from sage.data.targets import learnable, object_targets
from sage.data.warp import MASK_STRIDE, ImageSettings, Warp
from sage.errors import SageError
from sage.metrics.coco import coco_metrics
from sage.ops.boxes import cxcywh_to_xyxy
from sage.ops.resize import interpolation
from sage.tasks.base import Task
from sage.tasks.drawing import draw_objects

_PIXELS_AT_ONCE = 1 << 25


class ObjectTask(Task):
    head_type = "query"

    def __init__(self, masks: bool) -> None:
        self.masks = masks
        self.head_settings = {"masks": masks}
        self.kinds = ("mask", "box") if masks else ("box",)
        self.headline = tuple(f"{kind}_{name}" for kind in self.kinds for name in ("ap", "ap50"))

    def read(self, root: Path, classes: Classes | None = None) -> Dataset:
        dataset = read_dataset(root, classes)
        for name, split in dataset.splits.items():
            dataset.notes += self._check_objects(split, f"The {name} split of {root}")
        return dataset

    def _check_objects(self, split: Split, title: str) -> list[str]:
        counts: Counter[str] = Counter()
        for objects in (sample.objects for sample in split):
            assert objects is not None and objects.crowd is not None
            counts["single"] += int((~objects.crowd).sum())
            counts["boxes"] += int(learnable(objects, False).sum())
            counts["used"] += int(learnable(objects, self.masks).sum())
        if not counts["boxes"]:
            raise SageError(f"{title} has no objects, other than crowds and boxes of zero size.")
        if not counts["used"]:
            raise SageError(f"{title} has boxes but no masks. Use the 'detect' recipe.")
        unused = {
            "a box of zero size": counts["single"] - counts["boxes"],
            "no mask": counts["boxes"] - counts["used"],
        }
        return [
            f"{title}: {count} of {counts['single']} objects have {fault} and cannot be learned."
            for fault, count in unused.items()
            if count
        ]

    def generate(self, root: Path, train: int, val: int, size: int, crowded: bool = False) -> None:
        write_shapes(root, train, val, size, (1, 14) if crowded else (2, 6))

    def augment(self, settings: ImageSettings, sample: Sample, rng: np.random.Generator) -> Example:
        assert sample.objects is not None
        image = read_image(sample)
        warp = Warp.for_training((image.shape[1], image.shape[0]), settings, rng)
        targets = object_targets(sample.objects, warp, self.masks)
        return Example(sample, warp, warp.image(image), targets)

    def decode(self, outputs: dict[str, Tensor], warp: Warp, threshold: float) -> Objects:
        box_scores = scores = outputs["scores"]
        if self.masks:
            width, height = (-(-length // MASK_STRIDE) for length in warp.extent)
            logits = outputs["masks"][:, :height, :width].float()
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

    def score_files(self, truth: Path, predictions: Path) -> dict[str, float]:
        file = coco.CocoFile(truth)
        classes = coco.classes_in([file])
        samples = list(file.samples(classes, Path()))
        found, fields = coco_results.read_results(predictions, file, samples, classes)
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
    scored = (coco_metrics(samples, found, len(classes), kind) for kind in kinds)
    return {name: value for metrics in scored for name, value in metrics.items()}


def _mask_quality(logits: Tensor) -> Tensor:
    """The mean probability inside each of [N, H, W] masks."""
    inside = logits > 0
    return (logits.sigmoid() * inside).sum((1, 2)) / inside.sum((1, 2)).clamp(min=1)


def _encode_masks(logits: Tensor, warp: Warp) -> list[dict]:
    """Enlarge the picture's logits straight to the original image, a few masks at a time."""
    columns, rows = (
        interpolation(shown / MASK_STRIDE, length, logits.device)
        for shown, length in zip(warp.extent, warp.source, strict=True)
    )
    encoded = []
    step = max(_PIXELS_AT_ONCE // (len(rows) * len(columns)), 1)
    for start in range(0, len(logits), step):
        transposed = (logits[start : start + step] @ columns.T).mT @ rows.T
        encoded += masks.encode((transposed > 0).cpu().numpy())
    return encoded
