"""Rotated boxes: DOTA's text files, and VOC-style XML as DIOR-R, SSDD and roLabelImg write it."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np

from sage.data.formats.layout import DataSettings, Layout, classes_named, into_splits
from sage.data.sample import Classes, Dataset, Objects, Sample
from sage.errors import SageError, first_line
from sage.files import read_lines

_DIOR = [
    f"{axis}_{c}" for c in ("left_top", "right_top", "right_bottom", "left_bottom") for axis in "xy"
]
_NUMBERED = [f"{axis}{corner}" for corner in range(1, 5) for axis in "xy"]


class Labelled(NamedTuple):
    name: str
    corners: list[float]  # x and y of each of the four
    difficult: bool


def read_folder(root: Path, settings: DataSettings, classes: Classes | None) -> Dataset:
    layout = Layout(root, settings)
    labels = label_files(layout)
    if not labels:
        raise SageError(
            f"No rotated boxes were found in {root}. Expected DOTA text files, or XML files "
            "with a robndbox or a rotated_bndbox in each object."
        )
    pairs = layout.pair(labels, layout.images)
    contents = [read_file(label) for _, label in pairs]
    classes = classes_named((row.name for rows, _ in contents for row in rows), classes, root)
    samples = (
        (layout.use_of(image), Sample(image, layout.sample_id(image), size, objects(rows, classes)))
        for (image, _), (rows, size) in zip(pairs, contents, strict=True)
    )
    return Dataset(classes, into_splits(samples), layout.notes)


def label_files(layout: Layout) -> list[Path]:
    """The files of every folder in which some file has rotated boxes."""
    stems = {image.stem for image in layout.images}
    candidates = [p for p in layout.with_suffix(".xml", ".txt") if p not in layout.lists]
    kinds: dict[tuple[Path, str], bool | None] = {}
    for path in candidates:
        if not kinds.get(key := (path.parent, path.suffix)):
            kinds[key] = _looks_rotated(path)
    rotated = [path for path in candidates if kinds[path.parent, path.suffix]]
    # Such a folder may also hold a classes.txt or a README.txt.
    return [p for p in rotated if not stems or p.stem in stems or _looks_rotated(p)]


def _looks_rotated(path: Path) -> bool:
    start = path.read_bytes()[:4096].replace(b"\0", b"")
    if path.suffix.lower() == ".xml":
        return b"<robndbox" in start or b"<rotated_bndbox" in start
    lines = [line.replace(b",", b" ").split() for line in start.splitlines()]
    return any(len(f) > 8 and not _is_number(f[8]) and all(map(_is_number, f[1:8])) for f in lines)


def _is_number(text: str | bytes) -> bool:
    try:
        return math.isfinite(float(text))
    except ValueError:
        return False


def read_file(path: Path) -> tuple[list[Labelled], tuple[int, int] | None]:
    """Its objects, and the image's size if it states one."""
    if path.suffix.lower() != ".xml":
        return [_dota_line(line, path) for line in read_lines(path) if not _is_header(line)], None
    try:
        tree = ElementTree.parse(path).getroot()
        width, height = (int(float(tree.findtext(f"size/{s}") or 0)) for s in ("width", "height"))
        rows = [_xml_object(element) for element in tree.iter("object")]
    except (ElementTree.ParseError, ValueError) as error:
        raise SageError(f"Cannot read {path}: {first_line(error)}.") from None
    return rows, (width, height) if width and height else None


def _is_header(line: str) -> bool:
    return ":" in line.split()[0]


def _dota_line(line: str, path: Path) -> Labelled:
    fields = line.replace(",", " ").split()
    numbers, name = fields[:8], fields[8:]
    difficult = len(name) > 1 and name[-1].isdecimal() and int(name.pop()) > 0
    if not name or (_is_number(name[0]) and len(name) > 1) or not all(map(_is_number, numbers)):
        raise SageError(f"{path} has a line that is not eight numbers and a class: {line!r}.")
    return Labelled(" ".join(name), [float(number) for number in numbers], difficult)


def _xml_object(element: ElementTree.Element) -> Labelled:
    name = (element.findtext("name") or "").strip()
    box = next((child for child in element if child.tag in ("robndbox", "rotated_bndbox")), None)
    values = {} if box is None else {child.tag: child.text or "" for child in box}
    if tags := next((tags for tags in (_DIOR, _NUMBERED) if values.keys() >= {*tags}), None):
        corners = [float(values[tag]) for tag in tags]
    elif values.keys() >= {"cx", "cy", "w", "h", "angle"}:
        x, y, width, height, angle = (float(values[tag]) for tag in ("cx", "cy", "w", "h", "angle"))
        cos, sin = math.cos(angle), math.sin(angle)
        square = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * [width / 2, height / 2]
        corners = (square @ [[cos, sin], [-sin, cos]] + [x, y]).ravel().tolist()
    else:
        raise ValueError(f"the object '{name}' has no rotated box")
    if not name or not all(map(math.isfinite, corners)):
        raise ValueError("an object has no name, or a corner that is not a number")
    return Labelled(name, corners, (element.findtext("difficult") or "").strip() == "1")


def objects(rows: Sequence[Labelled], classes: Classes) -> Objects:
    corners = np.array([row.corners for row in rows], float).reshape(-1, 4, 2)
    labels = np.array([classes.names.index(row.name) for row in rows], np.int64)
    found = from_corners(corners, labels)
    found.crowd = np.array([row.difficult for row in rows], bool)
    return found


def from_corners(corners: np.ndarray, labels: np.ndarray) -> Objects:
    return Objects(np.hstack([corners.min(1), corners.max(1)]), labels, corners=corners)
