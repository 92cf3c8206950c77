"""What each kind of task needs of a dataset: which formats can give it, and what is learned."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import cv2
import numpy as np

from sage.data import formats as f
from sage.data import masks
from sage.data.formats.skeletons import mirrored
from sage.data.sample import Classes, Objects
from sage.data.split import Dataset
from sage.errors import SageError

BACKGROUND = "background"


class Misfit(SageError):
    """The labels are sound, but lack what the task needs."""


@dataclass(frozen=True)
class Need:
    what: str
    formats: tuple[f.Format, ...]
    """In order of preference."""
    prepare: Callable[[Dataset], None] = lambda dataset: None
    """Brings the labels into the form that the task reads, or raises `Misfit`."""
    learned: Callable[[Objects], np.ndarray] = lambda objects: _single(objects)
    """[N] bool: which of a split's objects training uses."""


def _single(objects: Objects) -> np.ndarray:
    return np.ones(len(objects), bool) if objects.crowd is None else ~objects.crowd


def posed(objects: Objects) -> np.ndarray:
    assert objects.keypoints is not None
    return _single(objects) & (objects.keypoints[..., 2] > 0).any(1)


def _only(dataset: Dataset, *columns: str) -> None:
    """A task draws and scores by whichever of these columns the objects have."""
    unused = {"masks", "corners", "keypoints"} - {*columns}
    objects = replace(dataset.samples.objects, **dict.fromkeys(unused))  # type: ignore[arg-type]
    dataset.samples = replace(dataset.samples, objects=objects)
    if "keypoints" in unused:
        dataset.classes = replace(dataset.classes, keypoints=(), skeleton=(), sigmas=(), mirror=())


def _masks(dataset: Dataset) -> None:
    masked = dataset.samples.masked
    if not masked.any():
        raise Misfit
    if bare := int((~masked).sum()):
        dataset.notes.append(f"{bare} of {len(masked)} objects have no mask, and are left out.")
        dataset.samples = dataset.samples.keeping(masked)
    _only(dataset, "masks")


def _rotated(dataset: Dataset) -> None:
    samples = dataset.samples.keeping(_single(dataset.samples.objects))
    objects, outlined = samples.objects, samples.masked
    if objects.corners is None and not outlined.any():
        raise Misfit
    outlined &= objects.corners is None or np.isnan(objects.corners[:, 0, 0])
    corners = objects.outlines()
    for row in np.flatnonzero(outlined):
        mask = samples.mask(objects.masks[row])  # type: ignore[index]
        points = masks.outline(mask, samples.sizes[samples.owners[row]])  # type: ignore[arg-type]
        corners[row] = cv2.boxPoints(cv2.minAreaRect(points.astype(np.float32)))
    if outlined.any():
        dataset.notes.append(f"{outlined.sum()} masks were taken as the least box around each.")
    objects.corners, objects.boxes = corners, Objects.from_corners(corners, objects.labels).boxes
    dataset.samples = samples
    _only(dataset, "corners")


def _keypoints(dataset: Dataset) -> None:
    if dataset.samples.objects.keypoints is None:
        raise Misfit
    if mirrored(dataset.classes) is None:
        dataset.notes.append("No keypoints pair up as left and right, so none is flipped.")
    _only(dataset, "keypoints")


def _has_maps(dataset: Dataset) -> bool:
    return dataset.samples.bare(0).label_map is not None


def _regions(dataset: Dataset) -> None:
    """Outlines are painted on a background, whose value is 0."""
    if _has_maps(dataset):
        return
    _masks(dataset)
    classes, objects = dataset.classes, dataset.samples.objects
    others = {
        name: key
        for name, key in zip(classes.names, classes.ids, strict=True)
        if name != BACKGROUND
    }
    shift = max(1 - min(others.values(), default=1), 0)
    dataset.classes = Classes((BACKGROUND, *others), (0, *(key + shift for key in others.values())))
    objects.labels = np.array([*map(dataset.classes.names.index, classes.names)])[objects.labels]


def _foreground(dataset: Dataset) -> None:
    if not _has_maps(dataset):
        _masks(dataset)
        dataset.classes = f.binary_masks.CLASSES
        dataset.samples.objects.labels = np.zeros_like(dataset.samples.objects.labels)


_OUTLINES = (f.COCO, f.CVAT, f.LABELME, f.YOLO, f.VOC)

NEEDS = {
    "boxes": Need("boxes", (*_OUTLINES, f.ROTATED_VOC, f.DOTA, f.COCO_KEYPOINTS), _only),
    "masks": Need("masks of objects", (*_OUTLINES, f.COCO_KEYPOINTS), _masks),
    "rotated": Need("rotated boxes", (f.ROTATED_VOC, f.DOTA, *_OUTLINES), _rotated),
    "keypoints": Need(
        "keypoints", (f.COCO_KEYPOINTS, f.CVAT, f.LABELME, f.YOLO), _keypoints, posed
    ),
    "segments": Need("COCO panoptic labels", (f.COCO_PANOPTIC,)),
    "regions": Need("masks", (f.MASKS, *_OUTLINES), _regions),
    "foreground": Need("masks", (f.BINARY_MASKS, *_OUTLINES), _foreground),
    "classes": Need("class folders", (f.CLASS_FOLDERS,)),
    "images": Need("images", (f.IMAGES,)),
}


def best_need(dataset: Dataset) -> str:
    """The richest use of these labels."""
    samples, objects = dataset.samples, dataset.samples.objects
    if objects.segments is not None:
        return "segments"
    if _has_maps(dataset):
        return "foreground" if dataset.classes == f.binary_masks.CLASSES else "regions"
    if not len(objects):
        return "classes" if samples.labels.max() >= 0 else "images"
    if objects.keypoints is not None:
        return "keypoints"
    if objects.corners is not None:
        turned = ~np.isnan(objects.corners[:, 0, 0])
        if not (samples.masked & ~turned).any():
            return "rotated"
    return "masks" if samples.masked.mean() >= 0.5 else "boxes"
