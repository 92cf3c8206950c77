"""COCO's average precision and recall, for boxes, masks and keypoints."""

import io
from collections.abc import Iterable, Mapping, Sequence
from contextlib import redirect_stdout
from typing import Any

import numpy as np
from ultrafast_pycocotools import COCO, COCOeval

from sage.data import masks
from sage.data.sample import Classes, Objects, Sample
from sage.metrics import per_class

STATISTICS = (
    *("ap", "ap50", "ap75", "ap_small", "ap_medium", "ap_large"),
    *("ar1", "ar10", "ar100", "ar_small", "ar_medium", "ar_large"),
)
KEYPOINT_STATISTICS = (
    *("ap", "ap50", "ap75", "ap_medium", "ap_large"),
    *("ar", "ar50", "ar75", "ar_medium", "ar_large"),
)
_IOU_TYPES = {"box": "bbox", "mask": "segm", "keypoint": "keypoints"}


def coco_metrics(
    samples: Iterable[Sample], found: Mapping[int | str, Objects], classes: Classes, kind: str
) -> dict[str, float]:
    """Score `found`, keyed by sample id; `kind` is "box", "mask" or "keypoint".

    A statistic with nothing to measure, such as `ap_small` without small objects, is left out.
    """
    images: list[dict] = []
    labels: list[dict] = []
    results: list[dict] = []
    # In order of id, as COCO takes them: the order decides between equal scores.
    ordered = sorted(samples, key=lambda sample: (isinstance(sample.id, str), sample.id))
    for key, sample in enumerate(ordered, 1):
        assert sample.size is not None and sample.objects is not None
        images.append({"id": key, "width": sample.size[0], "height": sample.size[1]})
        truth = sample.objects
        labels += _rows(truth, key, kind, sample.size, area=_areas(sample), iscrowd=truth.uncounted)
        if (guess := found.get(sample.id)) is not None:
            by_box = kind == "box" and guess.box_scores is not None
            scores = guess.box_scores if by_box else guess.scores
            results += _rows(guess, key, kind, sample.size, score=scores)
    values, precision = _evaluate(images, labels, results, classes, _IOU_TYPES[kind])
    by_class = precision[:, :, :, 0, -1].mean((0, 1))  # at any area; -1 for a class with no labels
    named = zip(KEYPOINT_STATISTICS if kind == "keypoint" else STATISTICS, values, strict=True)
    metrics = {f"{kind}_{name}": float(value) for name, value in named if value >= 0}
    return metrics | per_class(
        f"{kind}_ap", classes.names, np.where(by_class < 0, np.nan, by_class)
    )


def _areas(sample: Sample) -> np.ndarray:
    """As stated or, where they are not, those of the masks or else of the boxes."""
    objects = sample.objects
    assert objects is not None and objects.areas is not None and sample.size is not None
    areas = np.where(np.isnan(objects.areas), xywh(objects.boxes)[:, 2:].prod(1), objects.areas)
    for row in np.flatnonzero(np.isnan(objects.areas)):
        if objects.masks is not None and objects.masks[row] is not None:
            areas[row] = masks.box_and_area(objects.masks[row], sample.size)[1]
    return areas


def _rows(
    objects: Objects, image: int, kind: str, size: tuple[int, int], **extra: Any
) -> list[dict]:
    columns = {"category_id": objects.labels.tolist()}
    columns |= {name: column.tolist() for name, column in extra.items()}
    if kind == "box":
        columns["bbox"] = xywh(objects.boxes).tolist()
    elif kind == "keypoint":
        assert objects.keypoints is not None
        columns["keypoints"] = objects.keypoints.reshape(
            len(objects), 3 * objects.keypoints.shape[1]
        ).tolist()
        if objects.scores is None:
            columns["num_keypoints"] = (objects.keypoints[..., 2] > 0).sum(1).tolist()
            columns["bbox"] = xywh(objects.boxes).tolist()
    else:
        assert objects.masks is not None
        if not all(present := [mask is not None for mask in objects.masks]):
            extra = {name: column[present] for name, column in extra.items()}
            return _rows(objects[present], image, kind, size, **extra)
        columns["segmentation"] = [masks.to_rle(mask, size) for mask in objects.masks]
    rows = zip(*columns.values(), strict=True)
    return [dict(zip(columns, row, strict=True), image_id=image) for row in rows]


def xywh(boxes: np.ndarray) -> np.ndarray:
    return np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])


def _evaluate(
    images: list[dict], labels: list[dict], results: list[dict], classes: Classes, iou_type: str
) -> tuple[Sequence[float], np.ndarray]:
    # Numbered from 1: COCO's matching takes the id 0 for "no match".
    for number, label in enumerate(labels, 1):
        label.update(id=number, iscrowd=int(label["iscrowd"]))
    with redirect_stdout(io.StringIO()):
        truth = COCO()
        categories = [{"id": key, "name": str(key)} for key in range(len(classes))]
        truth.dataset = {"images": images, "annotations": labels, "categories": categories}
        truth.createIndex()
        evaluation = COCOeval(truth, truth.loadRes(results), iou_type)
        if iou_type == "keypoints":
            evaluation.params.kpt_oks_sigmas = np.array(classes.sigmas)
        evaluation.run()
    return evaluation.stats, evaluation.eval["precision"]
