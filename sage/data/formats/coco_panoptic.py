"""COCO's panoptic format: a JSON file, and beside it a folder of PNGs whose colours are ids."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from sage.data.formats import coco
from sage.data.formats.layout import DataSettings
from sage.data.images import read_label_map
from sage.data.sample import Classes, Dataset, Objects


class PanopticFile(coco.CocoFile):
    """Each segment is read as an annotation, so classes and images work as in any COCO file."""

    word = "panoptic"

    def entries(self, content: dict) -> list[dict]:
        self.maps = {coco.image_key(a["image_id"]): a["file_name"] for a in content["annotations"]}
        return [
            segment | {"image_id": annotation["image_id"]}
            for annotation in content["annotations"]
            for segment in annotation["segments_info"]
        ]

    def describe(self, classes: Classes) -> Classes:
        stuff = {str(c["name"]) for c in self.categories if not int(c["isthing"])}
        return replace(classes, stuff=tuple(i for i, n in enumerate(classes.names) if n in stuff))

    def add_to(self, objects: Objects, entries: list[dict], classes: Classes) -> None:
        objects.segments = np.array([int(entry["id"]) for entry in entries], np.int64)

    def label_map(self, key: int | str) -> Path:
        return self.path.with_suffix("") / self.maps[key]


def read_folder(root: Path, settings: DataSettings, classes: Classes | None) -> Dataset:
    return coco.read_folder(root, settings, classes, PanopticFile)


def read_segments(path: Path) -> np.ndarray:
    """[H, W] of segment ids, which have red as their lowest byte. 0 is unlabelled."""
    values = read_label_map(path)
    if values.dtype != np.int32:
        return values
    return values >> 16 | values & 0xFF00 | (values & 0xFF) << 16


def segments_image(ids: np.ndarray) -> Image.Image:
    return Image.fromarray(np.stack([ids, ids >> 8, ids >> 16], -1).astype(np.uint8))
