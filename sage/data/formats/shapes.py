"""What the formats that list each image's objects have in common."""

import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from sage.data import masks
from sage.data.formats import pairing
from sage.data.formats.layout import Layout
from sage.data.formats.names import classes_named
from sage.data.formats.skeletons import with_skeleton
from sage.data.parallel import in_parallel
from sage.data.sample import Classes, Objects, Sample, mask_column
from sage.data.split import Dataset, Split
from sage.errors import SageError, first_line

MALFORMED = (AttributeError, IndexError, KeyError, OverflowError, TypeError, ValueError)
FARTHEST = 1e6
"""No coordinate is beyond this: COCO's C code takes memory in proportion to a polygon's length."""
IGNORED = "__ignore__"
"""LabelMe's name for a region of no class. It is kept as a crowd of the first."""


@dataclass
class Shape:
    """One labelled object, in pixels. Lists of points are flat: x, y, x, y, ..."""

    name: str
    box: Sequence[float]  # xyxy
    mask: Any = None
    corners: Sequence[float] | None = None
    keypoints: dict[str, Sequence[float]] = field(default_factory=dict)  # as in `Objects`
    difficult: bool = False
    crowd: bool = False

    @classmethod
    def rotated(cls, name: str, corners: Sequence[float], **more: Any) -> "Shape":
        return cls(name, masks.box_around(corners), corners=corners, **more)

    @classmethod
    def outlined(cls, name: str, points: list[float]) -> "Shape":
        return cls(name, masks.box_around(points), [points])

    @classmethod
    def painted(cls, name: str, window: np.ndarray, corner: Sequence[float], size: Any) -> "Shape":
        """From an [h, w] bool patch with its top left `corner` in an image of `size`."""
        mask = masks.from_window(window, int(corner[0]), int(corner[1]), size)
        (x, y, width, height), _ = masks.box_and_area(mask, size)
        return cls(name, (x, y, x + width, y + height), mask)


@dataclass
class Sheet:
    """One image's labels."""

    shapes: list[Shape]
    size: tuple[int, int] | None = None
    repairs: Counter[str] = field(default_factory=Counter)


def read_sheets(
    layout: Layout,
    labels: Sequence[Path],
    read: Callable[[Path], Sheet],
    classes: Classes | None,
    stated: Callable[[Path], str] = lambda label: "",
) -> Dataset:
    """For a format with a file an image. `stated` gives the image's name in such a file."""
    matched = pairing.match(layout, labels, stated=stated)
    photos = {
        *pairing.unmatched(layout, matched),
        *(i for i in layout.images if not layout.is_mask(i)),
    }
    rows = pairing.in_use(layout, matched, sorted(photos))
    sheets = in_parallel(read, [label for _, _, label in rows])
    return to_dataset(layout, [row[:2] for row in rows], sheets, classes)


def to_dataset(
    layout: Layout,
    images: Sequence[tuple[str, Path]],
    sheets: Sequence[Sheet],
    classes: Classes | None,
    ids: Mapping[str, int] | None = None,
) -> Dataset:
    """`images` come each with its use. `ids` number the classes, in a format that does."""
    shapes = [shape for sheet in sheets for shape in sheet.shapes]
    found = classes_named({shape.name for shape in shapes} - {IGNORED}, classes, layout.root)
    if classes is None:
        if ids is not None:
            keys, names = zip(*sorted((ids[name], name) for name in found.names), strict=True)
            found = Classes(names, keys)
            layout.note_unused(ids, found)
        found = with_skeleton(found, [*dict.fromkeys(k for s in shapes for k in s.keypoints)])
    layout.note_repairs(layout.root, sum((s.repairs for s in sheets if s.repairs), Counter()))
    samples = [
        Sample(path, layout.sample_id(path), sheet.size)
        for (_, path), sheet in zip(images, sheets, strict=True)
    ]
    owners = np.repeat(np.arange(len(sheets)), [len(sheet.shapes) for sheet in sheets])
    packed = Split.pack(samples, to_objects(shapes, found), owners)
    return Dataset.of(found, packed, [use for use, _ in images])


def to_objects(shapes: Sequence[Shape], classes: Classes) -> Objects:
    labels = {IGNORED: 0} | {name: label for label, name in enumerate(classes.names)}
    objects = Objects(
        np.array([shape.box for shape in shapes], float).reshape(-1, 4),
        np.array([labels[shape.name] for shape in shapes], np.int64),
        mask_column([shape.mask for shape in shapes]),
        crowd=np.array([shape.crowd or shape.name == IGNORED for shape in shapes], bool),
        difficult=np.array([shape.difficult for shape in shapes], bool),
        areas=np.full(len(shapes), np.nan),
    )
    if any(shape.corners for shape in shapes):
        corners = [shape.corners or [np.nan] * 8 for shape in shapes]
        objects.corners = np.array(corners, float).reshape(-1, 4, 2)
    if classes.keypoints:
        points = [[s.keypoints.get(name, (0, 0, 0)) for name in classes.keypoints] for s in shapes]
        objects.keypoints = np.array(points, float).reshape(-1, len(classes.keypoints), 3)
    return objects


def grouped(parts: Sequence[tuple[Any, Shape]], size: Any, repairs: Counter[str]) -> list[Shape]:
    """The shapes of one class and group make one object. Without a group, each is its own."""
    groups = defaultdict(list)
    for number, (group, shape) in enumerate(parts):
        groups[number if group is None else (group, shape.name)].append(shape)
    return [_joined(shapes, size, repairs) for shapes in groups.values()]


def _joined(shapes: list[Shape], size: Any, repairs: Counter[str]) -> Shape:
    found = [shape.mask for shape in shapes if shape.mask is not None]
    if any(isinstance(mask, dict) for mask in found):
        mask = masks.union(found, size)
    else:
        mask = masks.from_polygons([part for mask in found for part in mask], size, repairs)
    return replace(
        shapes[0],
        box=masks.box_around([value for shape in shapes for value in shape.box]),
        mask=mask,
        corners=shapes[0].corners if len(shapes) == 1 else None,
        keypoints={name: at for shape in shapes for name, at in shape.keypoints.items()},
    )


def turned(x: float, y: float, width: float, height: float, angle: float, sides: int = 4) -> list:
    """The corners of a box about (x, y), turned clockwise; with more `sides`, of its ellipse."""
    steps = 2 * np.pi * np.arange(sides) / sides
    unit = np.column_stack([np.cos(steps), np.sin(steps)])
    unit = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) if sides == 4 else unit
    cos, sin = math.cos(angle), math.sin(angle)
    return (unit * [width / 2, height / 2] @ [[cos, sin], [-sin, cos]] + [x, y]).ravel().tolist()


def turned_box(box: Sequence[float], degrees: float) -> list[float]:
    """The corners of an xyxy box that CVAT has turned about its centre."""
    left, top, right, bottom = box
    return turned(
        (left + right) / 2, (top + bottom) / 2, right - left, bottom - top, math.radians(degrees)
    )


def number(text: Any) -> float:
    """A coordinate, perhaps as text with a decimal comma."""
    value = float(text.replace(",", ".") if isinstance(text, str) else text)
    if not abs(value) < FARTHEST:
        raise ValueError(f"{text} is not a number or is far off the image")
    return value


def is_number(text: str) -> bool:
    return bool(re.fullmatch(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?", text))


def fields(line: str, least: int) -> list[str]:
    """A line's values. Commas part them, unless `least` are there without that."""
    line = line.replace('"', " ").replace(";", " ").partition(" #")[0].rstrip(", ")
    spaced = line.split()
    if "," not in line or (len(spaced) >= least and all(map(is_number, spaced[: least - 1]))):
        return spaced
    return line.replace(",", " ").split()


def stated_size(width: Any, height: Any) -> tuple[int, int] | None:
    """Some tools write 0 or nothing."""
    size = int(number(width or 0)), int(number(height or 0))
    return size if min(size) > 0 else None


def class_name(text: Any) -> str:
    """Without the differences that cannot be seen: in spaces, and in how accents are stored."""
    if text is None or not (name := " ".join(unicodedata.normalize("NFC", str(text)).split())):
        raise ValueError("a class has no name")
    return name


@contextmanager
def reading(path: Path, what: str = "it") -> Iterator[None]:
    try:
        yield
    except MALFORMED as error:
        raise SageError(f"{path}: {what} is malformed: {explain(error)}.") from None


def explain(error: Exception) -> str:
    return f"the field {error} is missing" if isinstance(error, KeyError) else first_line(error)
