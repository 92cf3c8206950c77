"""COCO's results format: a list with one entry for each object found."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache
from math import isfinite
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from sage.data import masks
from sage.data.formats.coco import (
    CocoFile,
    classes_in,
    image_key,
    parse_box,
    parse_mask,
    typed,
)
from sage.data.formats.coco_keypoints import parse_keypoints
from sage.data.formats.names import label_of, warn_of_unknown
from sage.data.formats.shapes import MALFORMED, explain, number
from sage.data.sample import Classes, Objects, Sample, mask_column
from sage.data.split import Split
from sage.errors import SageError, some
from sage.files import read_json


def to_results(found: Objects, classes: Classes) -> list[dict[str, Any]]:
    """The entries for one image, less the fields that say which image it is."""
    assert found.scores is not None
    entries = []
    for row, (left, top, right, bottom) in enumerate(found.boxes.tolist()):
        entry = {
            "category_id": classes.ids[found.labels[row]],
            "category_name": classes.names[found.labels[row]],
            "bbox": [round(value, 2) for value in (left, top, right - left, bottom - top)],
            "score": round(float(found.scores[row]), 6),
        }
        if found.masks is not None and found.box_scores is not None:
            entry["box_score"] = round(float(found.box_scores[row]), 6)
            entry["segmentation"] = found.masks[row]
        if found.keypoints is not None:
            entry["keypoints"] = found.keypoints[row].round(3).ravel().tolist()
        if found.corners is not None:
            entry["polygon"] = found.corners[row].round(2).ravel().tolist()
        entries.append(entry)
    return entries


def read_results(
    path: Path, truth: CocoFile
) -> tuple[list[Sample], Classes, dict[int | str, Objects], set[str]]:
    """The truth's samples and classes, the objects by sample id, and the fields of every entry.

    An entry's `file_name` and `category_name`, which `sage predict` writes, go before its ids.
    """
    classes = classes_in([truth])
    bare = truth.samples()
    if unsized := [sample.path for sample in bare if sample.size is None]:
        raise SageError(f"{truth.path} gives no width and height for {some(unsized)}.")
    samples = list(Split.pack(bare, truth.objects(classes, bare), truth.owners))
    entries = read_json(path)
    if not isinstance(entries, list):
        raise SageError(f"{path} is not a COCO results file, which is a list of objects found.")
    images = _ImageIndex(samples)
    labels = cache(lambda name: label_of(name, classes))
    rows, unknown = defaultdict(list), []
    fields = {"bbox", "segmentation", "keypoints"}
    for count, entry in enumerate(entries, 1):
        try:
            sample = images.find(entry)
            name = entry.get("category_name") or truth.names.get(int(entry["category_id"]))
            if name is None:
                raise ValueError(f"category {entry['category_id']} is not in {truth.path}")
            fields &= {field for field in fields if entry.get(field)}
            if (label := labels(name)) is None:
                unknown.append(name)
            else:
                rows[sample.id].append((*_parse(entry, sample, classes), label))
        except MALFORMED as error:
            raise SageError(f"{path}, entry {count}: {explain(error)}.") from None
    warn_of_unknown(unknown, path)
    return samples, classes, {key: _objects(found) for key, found in rows.items()}, fields


class _ImageIndex:
    def __init__(self, samples: Sequence[Sample]) -> None:
        self.by_id = {sample.id: sample for sample in samples}
        self.by_name = defaultdict(list)
        for sample in samples:
            self.by_name[sample.path.name].append(sample)

    def find(self, entry: dict) -> Sample:
        name = entry.get("file_name")
        if name is None:
            if (key := image_key(entry["image_id"])) not in self.by_id:
                raise ValueError(f"image {key} is not among the labelled images")
            return self.by_id[key]
        path = PurePosixPath(name.replace("\\", "/"))
        found = self.by_name.get(path.name, [])
        if len(found) > 1:
            found = [s for s in found if path.parts[-len(s.path.parts) :] == s.path.parts]
        if len(found) != 1:
            raise ValueError(f"{name} is not one of the labelled images")
        return found[0]


def _parse(entry: dict, sample: Sample, classes: Classes) -> tuple:
    assert sample.size is not None
    mask, points = parse_mask(typed(entry.get("segmentation")), sample.size, Counter()), None
    if classes.keypoints:
        points = parse_keypoints(entry["keypoints"], len(classes.keypoints))
        x, y, width, height = np.append(points[:, :2].min(0), np.ptp(points[:, :2], axis=0))
    elif mask is None or entry.get("bbox"):
        x, y, width, height = parse_box([*map(number, entry["bbox"])])
    else:
        (x, y, width, height), _ = masks.box_and_area(mask, sample.size)
    score = float(entry["score"])
    if not isfinite(score):
        raise ValueError(f"the score is {score}")
    return [x, y, x + width, y + height], mask, points, score, float(entry.get("box_score", score))


def _objects(rows: list[tuple]) -> Objects:
    boxes, shapes, points, scores, box_scores, labels = zip(*rows, strict=True)
    return Objects(
        np.array(boxes),
        np.array(labels),
        mask_column(shapes),
        keypoints=None if points[0] is None else np.array(points),
        scores=np.array(scores),
        box_scores=np.array(box_scores),
    )
