"""Pascal VOC's XML, with the rotated boxes of DIOR-R, SSDD and roLabelImg."""

from collections import Counter
from pathlib import Path
from xml.etree.ElementTree import Element

from sage.data import masks
from sage.data.formats.layout import Layout
from sage.data.formats.shapes import (
    Shape,
    Sheet,
    class_name,
    number,
    read_sheets,
    reading,
    stated_size,
    turned,
    turned_box,
)
from sage.data.sample import Classes
from sage.data.split import Dataset
from sage.files import read_xml

_DIOR = [
    f"{axis}_{c}" for c in ("left_top", "right_top", "right_bottom", "left_bottom") for axis in "xy"
]
_NUMBERED = [f"{axis}{corner}" for corner in range(1, 5) for axis in "xy"]


def upright_files(layout: Layout) -> list[Path]:
    rotated = set(rotated_files(layout))
    return [path for path in layout.sniffed(".xml", _is_voc) if path not in rotated]


def rotated_files(layout: Layout) -> list[Path]:
    return layout.sniffed(".xml", _is_rotated)


def _is_voc(start: str) -> bool:
    return "<annotation" in start and "<annotations" not in start


def _is_rotated(start: str) -> bool:
    return "<robndbox" in start or "<rotated_bndbox" in start


def read(layout: Layout, files: list[Path], classes: Classes | None) -> Dataset:
    return read_sheets(layout, files, read_file, classes, _image_name)


def _image_name(path: Path) -> str:
    return (read_xml(path).findtext("filename") or "").strip()


def read_file(path: Path) -> Sheet:
    tree = read_xml(path)
    with reading(path):
        size = stated_size(
            *((tree.findtext(f"size/{s}") or "").strip() for s in ("width", "height"))
        )
        repairs: Counter[str] = Counter()
        return Sheet([_shape(element, repairs) for element in tree.iter("object")], size, repairs)


def _shape(element: Element, repairs: Counter[str]) -> Shape:
    """Only an object's own children count: VOC's hands and heads are `part`s with boxes too."""
    name = class_name(element.findtext("name"))
    difficult = (element.findtext("difficult") or "").strip().lower() in ("1", "true")
    parts = {child.tag: {c.tag: (c.text or "").strip() for c in child} for child in element}
    if rotated := parts.get("robndbox") or parts.get("rotated_bndbox"):
        return Shape.rotated(name, _corners(rotated), difficult=difficult)
    if (box := parts.get("bndbox")) is None:
        raise ValueError(f"the object '{name}' has no bndbox. Export it as Pascal VOC or COCO")
    if box.keys() >= {*_NUMBERED}:
        return Shape.rotated(name, _corners(box), difficult=difficult)
    shape = Shape(name, [number(box[tag]) for tag in ("xmin", "ymin", "xmax", "ymax")])
    if degrees := number(element.findtext("attributes/attribute[name='rotation']/value") or 0):
        shape = Shape.rotated(name, turned_box(shape.box, degrees))  # as CVAT adds it
    shape.difficult = difficult
    if (outline := parts.get("polygon")) and "x1" in outline:  # as Roboflow adds it
        shape.mask = masks.from_polygons([[*map(number, outline.values())]], (0, 0), repairs)
    return shape


def _corners(values: dict[str, str]) -> list[float]:
    if tags := next((tags for tags in (_DIOR, _NUMBERED) if values.keys() >= {*tags}), None):
        return [number(values[tag]) for tag in tags]
    x, y, width, height, angle = (number(values[tag]) for tag in ("cx", "cy", "w", "h", "angle"))
    return turned(x, y, width, height, angle)
