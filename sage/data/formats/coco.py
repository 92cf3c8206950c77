"""One COCO annotation file: polygons, both run-length forms, crowds and images without objects."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np

from sage.data import masks
from sage.data.formats.names import classes_named
from sage.data.formats.shapes import (
    FARTHEST,
    MALFORMED,
    class_name,
    explain,
    reading,
    stated_size,
    turned_box,
)
from sage.data.sample import Classes, Objects, Sample, mask_column
from sage.errors import SageError, some
from sage.files import read_text

Coordinate = Annotated[float, msgspec.Meta(gt=-FARTHEST, lt=FARTHEST)]
_NOTHING = msgspec.Raw(b"null")


class Runs(msgspec.Struct):
    size: tuple[int, int]
    counts: str | list[int]


# A point is a list, since msgspec 0.23 crashes on a tuple of bounded numbers in such a union.
Segmentation = list[Coordinate | list[Coordinate | list[Coordinate]]] | Runs | None


class Attributes(msgspec.Struct, gc=False):
    """What CVAT adds."""

    occluded: Any = None
    rotation: float = 0.0


class Annotation(msgspec.Struct, gc=False):
    """Its lists of points stay text: as Python's floats they would take five times the memory."""

    category_id: int
    image_id: int | str = ""
    bbox: tuple[Coordinate, ...] | None = None
    segmentation: msgspec.Raw = _NOTHING
    keypoints: msgspec.Raw = _NOTHING
    area: float | None = None
    iscrowd: float | bool | None = None
    attributes: Attributes | list | None = None


class Content(msgspec.Struct):
    images: list[dict[str, Any]]
    categories: list[dict[str, Any]]
    annotations: list[Annotation]


class CocoFile:
    """Classes are matched by name, since ids differ between files.

    The keypoint and panoptic forms are subclasses, which fill in the last five methods.
    """

    word = "instances"
    """What such a file usually has in its name."""
    content_type: Any = Content

    def __init__(self, path: Path) -> None:
        self.path = path
        self.repairs: Counter[str] = Counter()
        try:
            content = msgspec.json.decode(read_text(path), type=self.content_type, strict=False)
        except msgspec.ValidationError as error:
            raise SageError(f"{path} is malformed as a COCO annotation file: {error}.") from None
        except (ValueError, RecursionError) as error:
            raise SageError(f"{path} is not valid JSON: {error}. Export it again.") from None
        self.categories = content.categories
        with reading(path, "a category"):
            self.names = {int(float(c["id"])): class_name(c["name"]) for c in content.categories}
        with reading(path, "an image"):
            self.images = {image_key(image["id"]): image for image in content.images}
        self.annotations = self.entries(content)
        self.used = {entry.category_id for entry in self.annotations}
        rows = {key: row for row, key in enumerate(self.images)}
        self.owners = [rows.get(image_key(entry.image_id), -1) for entry in self.annotations]
        self._check_ids(content)

    def _check_ids(self, content: Any) -> None:
        if not self.images:
            raise SageError(f"{self.path} lists no images.")
        for kind, distinct in (("images", self.images), ("categories", self.names)):
            if len(distinct) < len(listed := getattr(content, kind)):
                counts = Counter(str(entry["id"]) for entry in listed)
                ids = some([key for key, count in counts.items() if count > 1])
                raise SageError(f"{self.path} gives one id to several {kind}: {ids}.")
        strays = {self.annotations[row].image_id for row in np.flatnonzero(np.less(self.owners, 0))}
        for kind, unknown in (("categories", self.used - self.names.keys()), ("images", strays)):
            if unknown:
                ids = some(sorted(unknown, key=str))
                raise SageError(f"{self.path} has annotations for unlisted {kind}: ids {ids}.")

    def samples(self, locate: Callable[[str], Path] = Path) -> list[Sample]:
        """Without their objects. `locate` finds an image by its name in the file."""
        samples = []
        with reading(self.path, "an image"):
            for key, image in self.images.items():
                size = stated_size(image.get("width"), image.get("height"))
                path = locate(file_name(image))
                samples.append(Sample(path, key, size, label_map=self.label_map(key)))
        return samples

    def objects(self, classes: Classes, samples: Sequence[Sample]) -> Objects:
        """Those of all images, in the order of `owners`."""
        classes_named((self.names[key] for key in self.used), classes, self.path)
        self.check(classes)
        position = {name: index for index, name in enumerate(classes.names)}
        labels = {key: position[self.names[key]] for key in self.used}
        entries, shapes, boxes = self.annotations, [], []
        try:
            for entry, owner in zip(entries, self.owners, strict=True):
                mask, box = self._mask_and_box(entry, samples[owner].size)
                shapes.append(mask)
                boxes.append(box)
        except MALFORMED as error:
            raise SageError(
                f"{self.path}: an object of image {entry.image_id} is malformed: {explain(error)}."
            ) from None
        table = np.array(boxes, float).reshape(-1, 4)
        objects = Objects(
            np.hstack([table[:, :2], table[:, :2] + table[:, 2:]]),
            np.array([labels[entry.category_id] for entry in entries], np.int64),
            mask_column(shapes),
            crowd=np.array([entry.iscrowd for entry in entries], bool),
            difficult=np.zeros(len(entries), bool),
            areas=np.array([entry.area or math.nan for entry in entries]),  # some tools write 0
        )
        self._mend_cvat(objects)
        self.add_to(objects, classes)
        return objects

    def _mask_and_box(self, entry: Annotation, size: Any) -> tuple[Any, Sequence[float]]:
        written = _read_segmentation(entry.segmentation)
        # Some tools give the box's area for the mask's.
        boxed = entry.bbox is not None and entry.area == math.prod(entry.bbox[2:])
        mask = parse_mask(written, size, self.repairs, None if boxed else entry.area or None)
        if entry.bbox or mask is None:
            box = parse_box(entry.bbox)
        elif isinstance(mask, dict):
            box, _ = masks.box_and_area(mask, size)
        else:
            left, top, right, bottom = masks.box_around([value for part in mask for value in part])
            box = left, top, right - left, bottom - top
        return entry.segmentation if mask is not None and mask == written else mask, box

    def _mend_cvat(self, objects: Objects) -> None:
        """CVAT calls every painted mask a crowd, and gives a turned box as it was before."""
        assert objects.crowd is not None
        for row, entry in enumerate(self.annotations):
            if not isinstance(entry.attributes, Attributes):
                continue
            if entry.iscrowd and entry.attributes.occluded is not None:
                objects.crowd[row] = False
                self.repairs[
                    "of CVAT's masks, which it marks as crowds, were taken as objects"
                ] += 1
            if entry.attributes.rotation and entry.bbox:
                if objects.corners is None:
                    objects.corners = np.full((len(objects), 4, 2), np.nan)
                corners = turned_box(objects.boxes[row], entry.attributes.rotation)
                objects.corners[row].flat, objects.boxes[row] = corners, masks.box_around(corners)

    def entries(self, content: Any) -> list[Any]:
        """One for each object."""
        return content.annotations

    def describe(self, classes: Classes) -> Classes:
        """Add what the categories say beyond their names."""
        return classes

    def check(self, classes: Classes) -> None:
        """Raise if that does not agree with these classes."""

    def add_to(self, objects: Objects, classes: Classes) -> None:
        """Fill in the form's own columns."""

    def label_map(self, key: int | str) -> Path | None:
        return None


_read_segmentation = msgspec.json.Decoder(Segmentation, strict=False).decode


def typed(segmentation: Any) -> Any:
    """From plain lists and dictionaries, as `parse_mask` takes it."""
    return msgspec.convert(segmentation or None, Segmentation, strict=False)


def image_key(value: Any) -> int | str:
    """7, 7.0 and "7" are one image; other text stays text."""
    return value if isinstance(value, str) and not value.isdecimal() else int(value)


def file_name(image: dict) -> str:
    """LVIS gives an address alone."""
    name = (
        image["coco_url"]
        if "file_name" not in image and "coco_url" in image
        else image["file_name"]
    )
    return name.replace("\\", "/")


def parse_mask(written: Any, size: Any, repairs: Counter[str], area: float | None = None) -> Any:
    """From a `Segmentation`. It is checked here, because COCO's C code trusts lengths and sizes."""
    if isinstance(written, Runs):
        return _parse_runs(written, size)
    if not written:
        return None
    if not isinstance(first := written[0], list):  # one polygon, without the list around it
        written = [written]
    elif first and isinstance(first[0], list):
        written = [[value for point in part for value in point] for part in written]
    elif len(first) == 2 and all(len(point) == 2 for point in written):
        written = [[value for point in written for value in point]]
    return masks.from_polygons(written, size, repairs, area)


def _parse_runs(runs: Runs, size: tuple[int, int] | None) -> dict[str, Any]:
    (height, width), counts = runs.size, runs.counts
    if size is not None and (width, height) != size:
        raise ValueError(f"a mask is {width} x {height} px, its image {size[0]} x {size[1]}")
    if isinstance(counts, str):
        if masks.run_total(counts) == width * height:
            return {"size": [height, width], "counts": counts}
    elif sum(counts) == width * height and min(counts) >= 0:
        return masks.from_runs(counts, (width, height))
    raise ValueError("a mask's run lengths do not add up to its size")


def parse_box(bbox: Sequence[float] | None) -> Sequence[float]:
    if bbox is None or len(bbox) != 4:
        raise ValueError(f"bbox {bbox} is not four numbers [x, y, width, height]")
    return bbox


def classes_in(files: Sequence[CocoFile]) -> Classes:
    """The categories that have objects, in order of id. Roboflow adds a parent that has none."""
    ids: dict[str, int] = {}
    for file in files:
        for key in sorted(file.used):
            ids.setdefault(file.names[key], max(ids.values()) + 1 if key in ids.values() else key)
    if not ids:
        raise SageError(f"{files[0].path} has no objects.")
    with reading(files[0].path, "a category"):
        return files[0].describe(Classes(tuple(ids), tuple(ids.values())))
