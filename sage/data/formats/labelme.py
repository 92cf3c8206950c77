"""LabelMe's JSON files, one an image."""

import base64
import io
import math
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
from PIL import Image

from sage.data import masks
from sage.data.formats.layout import Layout
from sage.data.formats.shapes import (
    Shape,
    Sheet,
    class_name,
    grouped,
    number,
    read_sheets,
    reading,
    stated_size,
    turned,
)
from sage.data.sample import Classes
from sage.data.split import Dataset
from sage.files import read_json

_ROTATED = ("oriented_rectangle", "rotation")  # the second is X-AnyLabeling's
_OPEN = ("point", "points", "line", "linestrip")
_KINDS = ("polygon", "rectangle", "circle", "mask", *_ROTATED, *_OPEN)


def label_files(layout: Layout) -> list[Path]:
    return layout.sniffed(".json", is_labelme)


def is_labelme(start: str) -> bool:
    return '"shapes":' in start.replace(" ", "") or '"imageData"' in start


def read(layout: Layout, files: list[Path], classes: Classes | None) -> Dataset:
    return read_sheets(layout, files, read_file, classes, _image_name)


def _image_name(path: Path) -> str:
    with reading(path):
        return str(read_json(path).get("imagePath") or "")


def read_file(path: Path) -> Sheet:
    content, repairs, parts = read_json(path), Counter[str](), []
    points: dict[str | None, dict] = defaultdict(dict)
    with reading(path):
        size = stated_size(content.get("imageWidth"), content.get("imageHeight"))
        for entry in content["shapes"]:
            name, kind = class_name(entry["label"]), str(entry.get("shape_type") or "polygon")
            if (kind := kind.strip().lower()) not in _KINDS:
                raise ValueError(f"its shape_type '{kind}' is not one of: {', '.join(_KINDS)}")
            group = None if entry.get("group_id") is None else str(entry["group_id"])
            flat = [number(value) for x, y in entry["points"] for value in (x, y)]
            if kind == "point":
                repairs["points were dropped for a later one of their name and group"] += (
                    name in points[group]
                )
                points[group][name] = flat[0] - 0.5, flat[1] - 0.5, 2
            elif name != "_background_" and (shape := _shape(name, kind, flat, entry, size)):
                parts.append((group, shape))
            else:
                repairs["lines and background shapes, which outline no object, were dropped"] += 1
        for group, keypoints in points.items():
            owners = [shape for key, shape in parts if key == group]
            if len(owners) == 1 or (owners and group is not None):
                owners[0].keypoints = keypoints
            else:
                repairs["points that share a group with no one shape were dropped"] += len(
                    keypoints
                )
        return Sheet(grouped(parts, size, repairs), size, repairs)


def _shape(
    name: str, kind: str, flat: list[float], entry: dict, size: tuple | None
) -> Shape | None:
    if kind == "polygon" and flat:
        return Shape.outlined(name, flat)
    if kind == "rectangle":
        return Shape(name, masks.box_around(flat))
    if kind in _ROTATED and len(flat) == 8:
        return Shape.rotated(name, flat)
    if kind == "circle":
        across = 2 * math.dist(flat[:2], flat[2:])
        return Shape.outlined(name, turned(flat[0], flat[1], across, across, 0, sides=64))
    if kind == "mask":
        try:
            patch = np.asarray(Image.open(io.BytesIO(base64.b64decode(entry["mask"]))).convert("L"))
        except (OSError, Image.DecompressionBombError):
            raise ValueError("a mask is not a readable image") from None
        return Shape.painted(name, patch > 0, flat[:2], size)
    return None
