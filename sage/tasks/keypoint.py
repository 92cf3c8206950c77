"""Top-down pose estimation: one crop an object, from a labelled box or a detector's."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from sage.data.batch import Example
from sage.data.crop import MARGIN, Crop
from sage.data.formats import coco_keypoints, coco_results
from sage.data.formats.skeletons import mirrored
from sage.data.generated import write_keypoints
from sage.data.needs import posed
from sage.data.sample import Classes, Objects, Sample
from sage.data.settings import DataSettings
from sage.data.split import Dataset
from sage.data.warp import ImageSettings
from sage.metrics.coco import coco_metrics
from sage.tasks.base import Look, Task
from sage.tasks.drawing import SURE_KEYPOINT, draw_objects

NMS_SIMILARITY = 0.9


class KeypointTask(Task):
    head_type = "keypoint"
    head_settings = {}
    headline = ("keypoint_ap", "keypoint_ap50")
    takes_regions, pads = True, False
    outputs = {"keypoints": "[batch, K, 3]: x and y in fractions of the crop, and a score"}

    def arranged(self, dataset: Dataset) -> Dataset:
        if (split := dataset.splits.get("train")) is not None:
            dataset.splits["train"] = split.keeping(posed(split.objects)).one_an_object()
        return dataset

    def generate(self, root: Path, train: int, val: int, size: int, crowded: bool = False) -> None:
        write_keypoints(root, train, val, size)

    def training_view(
        self,
        settings: ImageSettings,
        classes: Classes,
        sample: Sample,
        size: tuple[int, int],
        rng: np.random.Generator,
    ) -> Crop:
        assert sample.objects is not None and sample.objects.keypoints is not None
        points = sample.objects.keypoints[0]
        crop = Crop.for_training(
            sample.objects.boxes[0], points[points[:, 2] > 0, :2], settings, rng
        )
        return crop if mirrored(classes) else replace(crop, mirror=False)

    def targets(self, sample: Sample, view: Crop, classes: Classes) -> tuple[dict, dict]:
        """`keypoints`, [K, 3]: x and y in fractions of the crop, and whether the point counts."""
        assert sample.objects is not None and sample.objects.keypoints is not None
        points = sample.objects.keypoints[0]
        if view.mirror:
            points = points[mirrored(classes)]
        places = view.points(points[:, :2] + 0.5) / view.canvas
        counts = (points[:, 2] > 0) & ((places >= 0) & (places <= 1)).all(1)
        return {}, {"keypoints": np.column_stack([places, counts]).astype(np.float32)}

    def views(self, settings: ImageSettings, sample: Sample, size: tuple[int, int]) -> list[Crop]:
        if sample.regions is None and sample.objects is None:
            sample.regions = Objects(np.array([[0.0, 0, *size]]), np.zeros(1, int))
        return [Crop.around(box, settings) for box in _regions(sample).boxes]

    def decode(
        self, looks: Sequence[Look], sample: Sample, classes: Classes, threshold: float
    ) -> Objects:
        regions, points = _regions(sample), np.zeros((len(looks), len(classes.keypoints), 3))
        if looks:
            points[:] = torch.stack([look.outputs["keypoints"] for look in looks]).cpu().numpy()
        for pose, look in zip(points, looks, strict=True):
            pose[:, :2] = look.view.points_back(pose[:, :2] * look.view.canvas) - 0.5
        points[..., 2] = points[..., 2].clip(0, 1)

        sure = points[..., 2] > SURE_KEYPOINT
        scores = (points[..., 2] * sure).sum(1) / sure.sum(1).clip(min=1)
        found = Objects(regions.boxes, regions.labels, keypoints=points, scores=scores)
        if regions.scores is None:
            return found
        # `threshold` has already chosen the detector's boxes, of which several may hold one object.
        found.scores = scores * regions.scores
        return _without_repeats(found[np.argsort(-found.scores, kind="stable")], classes)

    def truth(self, sample: Sample, classes: Classes) -> Objects:
        return _posed(sample)

    def score(
        self, samples: Sequence[Sample], found: Mapping[int | str, Any], classes: Classes
    ) -> dict[str, float]:
        return coco_metrics(samples, found, classes, "keypoint")

    def score_files(
        self, truth: Path, predictions: Path, settings: DataSettings | None = None
    ) -> dict[str, float]:
        file = coco_keypoints.KeypointFile(truth)
        samples, classes, found, _ = coco_results.read_results(predictions, file)
        return self.score(samples, found, classes)

    def framing(self, settings: ImageSettings) -> str:
        return (
            f"Crop around the centre of an object's box, so that {MARGIN} times the box just fits."
        )

    def results(self, prediction: Objects, classes: Classes) -> list[dict[str, Any]]:
        return coco_results.to_results(prediction, classes)

    def draw(self, image: np.ndarray, prediction: Objects, classes: Classes) -> Image.Image:
        return draw_objects(image, prediction, classes)

    def draw_example(self, example: Example, classes: Classes) -> Image.Image:
        assert example.sample.objects is not None
        width, height = example.view.canvas
        points = example.targets["keypoints"] * [width, height, 1] - [0.5, 0.5, 0]
        whole = Objects(np.array([[0, 0, width, height]]), example.sample.objects.labels)
        return draw_objects(example.image, replace(whole, keypoints=points[None]), classes)


def _posed(sample: Sample) -> Objects:
    assert sample.objects is not None
    return sample.objects[posed(sample.objects)]


def _regions(sample: Sample) -> Objects:
    return _posed(sample) if sample.regions is None else sample.regions


def _without_repeats(found: Objects, classes: Classes) -> Objects:
    """Non-maximum suppression by keypoint similarity, of poses that come best first."""
    assert found.keypoints is not None
    points, areas = found.keypoints[..., :2], (found.boxes[:, 2:] - found.boxes[:, :2]).prod(1)
    spread = (areas[:, None] + areas + 1e-9)[..., None] * np.square(2 * np.array(classes.sigmas))
    similarity = np.exp(-np.square(points[:, None] - points).sum(-1) / spread).mean(-1)
    kept: list[int] = []
    for row in range(len(found)):
        if not (similarity[row, kept] > NMS_SIMILARITY).any():
            kept.append(row)
    return found[kept]
