"""CVAT's own XML, "CVAT for images 1.1": one file for all images."""

import math
from collections import Counter
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from sage.data import masks
from sage.data.formats.layout import Layout, start_of
from sage.data.formats.shapes import (
    Shape,
    Sheet,
    class_name,
    grouped,
    number,
    reading,
    stated_size,
    to_dataset,
    turned,
    turned_box,
)
from sage.data.sample import Classes
from sage.data.split import Dataset
from sage.data.split_names import split_in
from sage.errors import SageError
from sage.files import read_xml


def label_files(layout: Layout) -> list[Path]:
    return [path for path in layout.sniffed(".xml", _is_cvat) if _is_cvat(start_of(path))]


def _is_cvat(start: str) -> bool:
    return "<annotations" in start


def read(layout: Layout, files: list[Path], classes: Classes | None) -> Dataset:
    images, sheets = [], []
    sources: dict[Path, Path] = {}
    for path in files:
        tree = read_xml(path)
        if tree.find("track") is not None:
            raise SageError(f"{path} holds a video's tracks. Export it as 'CVAT for images'.")
        for element in tree.iter("image"):
            with reading(path, f"the image {element.get('name')}"):
                name, subset = element.attrib["name"].replace("\\", "/"), element.get("subset", "")
                image = layout.locate(f"{subset}/{name}", path) or path.parent / "images" / name
                if (other := sources.setdefault(image, path)) != path:
                    raise SageError(f"{other} and {path} both label {image}. Choose with --labels.")
                split = split_in(subset) or layout.split_of_labels(path)
                if use := layout.settings.use_of(split) if split else layout.use_of(image):
                    images.append((use, layout.claim(image, Path(subset, name))))
                    sheets.append(_sheet(element))
    return to_dataset(layout, images, sheets, classes)


def _sheet(image: Element) -> Sheet:
    size, repairs = stated_size(image.get("width"), image.get("height")), Counter[str]()
    parts = []
    for element in image:
        if shape := _shape(element, size):
            group = element.get("group_id", "0")
            parts.append((None if group == "0" else group, shape))
        else:
            repairs[f"shapes of the kind '{element.tag}', which outline nothing, were dropped"] += 1
    # A group joins the pieces of one outline. Grouped boxes stay objects of their own.
    outlined = {group for group, shape in parts if shape.mask or shape.keypoints}
    parts = [(group if group in outlined else None, shape) for group, shape in parts]
    return Sheet(grouped(parts, size, repairs), size, repairs)


def _shape(element: Element, size: tuple[int, int] | None) -> Shape | None:
    def values(*names: str) -> list[float]:
        return [number(element.attrib[name]) for name in names]

    name = class_name(element.get("label"))
    degrees = number(element.get("rotation", 0))
    if element.tag == "box":
        box = values("xtl", "ytl", "xbr", "ybr")
        return Shape.rotated(name, turned_box(box, degrees)) if degrees else Shape(name, box)
    if element.tag == "polygon":
        return Shape.outlined(name, _points(element))
    if element.tag == "ellipse":
        x, y, across, down = values("cx", "cy", "rx", "ry")
        return Shape.outlined(
            name, turned(x, y, 2 * across, 2 * down, math.radians(degrees), sides=64)
        )
    if element.tag == "mask":
        width, height = map(int, values("width", "height"))
        runs = [int(run) for run in element.attrib["rle"].split(",")]  # along rows, from the gaps
        if size is None or sum(runs) != width * height or sum(runs) > 2 * size[0] * size[1]:
            raise ValueError("a mask's run lengths do not add up to its size")
        patch = np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(height, width)
        return Shape.painted(name, patch, values("left", "top"), size)
    return _skeleton(name, element) if element.tag == "skeleton" else None


def _skeleton(name: str, element: Element) -> Shape | None:
    keypoints, shown = {}, []
    for point in element.iter("points"):
        (x, y), outside = _points(point), point.get("outside") == "1"
        seen = 0 if outside else 1 if point.get("occluded") == "1" else 2
        keypoints[class_name(point.get("label"))] = x - 0.5, y - 0.5, seen
        shown += [] if outside else [x, y]
    return Shape(name, masks.box_around(shown), keypoints={**keypoints}) if shown else None


def _points(element: Element) -> list[float]:
    return [number(value) for value in element.attrib["points"].replace(";", ",").split(",")]
