"""Label formats. Each is recognised from a folder, and read into the same `Dataset`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from sage.data.formats import (
    binary_masks,
    class_folders,
    coco_folders,
    cvat,
    dota,
    label_maps,
    labelme,
    mask_folders,
    unlabelled,
    voc,
    yolo,
)
from sage.data.formats.coco import CocoFile
from sage.data.formats.coco_keypoints import KeypointFile
from sage.data.formats.coco_panoptic import PanopticFile
from sage.data.formats.layout import Layout
from sage.data.sample import Classes
from sage.data.split import Dataset


@dataclass(frozen=True)
class Format:
    name: str
    files: Callable[[Layout], list[Path]]
    """Those of a folder that are in this format."""
    read: Callable[[Layout, list[Path], Classes | None], Dataset]
    """For training or, given a model's classes, for testing that model."""


def _coco(name: str, form: type[CocoFile]) -> Format:
    return Format(name, partial(coco_folders.label_files, form), partial(coco_folders.read, form))


COCO = _coco("coco", CocoFile)
COCO_KEYPOINTS = _coco("coco keypoints", KeypointFile)
COCO_PANOPTIC = _coco("coco panoptic", PanopticFile)
CVAT = Format("cvat", cvat.label_files, cvat.read)
LABELME = Format("labelme", labelme.label_files, labelme.read)
ROTATED_VOC = Format("rotated voc", voc.rotated_files, voc.read)
DOTA = Format("dota", dota.label_files, dota.read)
YOLO = Format("yolo", yolo.label_files, yolo.read)
VOC = Format("voc", voc.upright_files, voc.read)
MASKS = Format("mask folders", mask_folders.label_files, label_maps.read)
BINARY_MASKS = Format("binary masks", mask_folders.label_files, binary_masks.read)
CLASS_FOLDERS = Format("class folders", class_folders.label_files, class_folders.read)
IMAGES = Format("unlabelled images", unlabelled.photos, unlabelled.read)

FORMATS = (
    *(COCO, COCO_KEYPOINTS, COCO_PANOPTIC, CVAT, LABELME, ROTATED_VOC, DOTA, YOLO, VOC),
    *(MASKS, CLASS_FOLDERS, IMAGES),
)
"""In the order in which they are tried where no task is named."""
