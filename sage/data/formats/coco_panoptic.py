"""COCO's panoptic format: a JSON file, and beside it a folder of PNGs whose colours are ids."""

from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
from PIL import Image

from sage.data.formats import coco
from sage.data.formats.shapes import class_name
from sage.data.images import read_label_map
from sage.data.sample import Classes, Objects


class Segment(coco.Annotation, gc=False, kw_only=True):
    id: int


class Picture(msgspec.Struct):
    image_id: int | str
    file_name: str
    segments_info: list[Segment]


class Content(coco.Content):
    annotations: list[Picture]  # type: ignore[assignment]


class PanopticFile(coco.CocoFile):
    """Each segment is read as an annotation, so classes and images work as in any COCO file."""

    word = "panoptic"
    content_type = Content

    def entries(self, content: Content) -> list[Segment]:
        self.maps = {coco.image_key(a.image_id): a.file_name for a in content.annotations}
        return [
            msgspec.structs.replace(segment, image_id=picture.image_id)
            for picture in content.annotations
            for segment in picture.segments_info
        ]

    def describe(self, classes: Classes) -> Classes:
        stuff = {class_name(c["name"]) for c in self.categories if not int(c["isthing"])}
        return replace(classes, stuff=tuple(i for i, n in enumerate(classes.names) if n in stuff))

    def add_to(self, objects: Objects, classes: Classes) -> None:
        objects.segments = np.array([entry.id for entry in self.annotations], np.int64)

    def label_map(self, key: int | str) -> Path:
        return self.path.with_suffix("") / self.maps[key]


def read_segments(path: Path) -> np.ndarray:
    """[H, W] of segment ids, which have red as their lowest byte. 0 is unlabelled."""
    values = read_label_map(path)
    if values.dtype != np.int32:
        return values
    return values >> 16 | values & 0xFF00 | (values & 0xFF) << 16


def segments_image(ids: np.ndarray) -> Image.Image:
    return Image.fromarray(np.stack([ids, ids >> 8, ids >> 16], -1).astype(np.uint8))
