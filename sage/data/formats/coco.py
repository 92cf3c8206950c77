"""COCO JSON: polygons, both run-length forms, crowds and images without objects."""

import gc
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import isfinite
from pathlib import Path
from typing import Any

import numpy as np

from sage.data import masks
from sage.data.images import upright_size
from sage.data.sample import Classes, Dataset, Mask, Objects, Sample, Split, mask_column
from sage.errors import SageError, first_line, some
from sage.files import read_json

_SPLIT_WORDS = {"train": {"train", "training"}, "val": {"val", "valid", "validation"}}
_OTHER_LABELS = {"captions", "info", "keypoints", "panoptic", "stuff", "results", "predictions"}
MALFORMED = (AttributeError, IndexError, KeyError, OverflowError, TypeError, ValueError)


def read_folder(root: Path, classes: Classes | None) -> Dataset:
    paths = _find_label_files(root)
    if classes is not None and "val" in paths:
        paths = {"val": paths["val"]}
    with _without_garbage_collection():
        files = {split: CocoFile(path) for split, path in paths.items()}
        classes = classes or classes_in(list(files.values()))
        splits = {
            split: Split(file.samples(classes, _find_image_folder(root, file)))
            for split, file in files.items()
        }
    notes = [note for file in files.values() for note in file.notes()]
    listed = {name for file in files.values() for name in file.names.values()}
    if unused := sorted(listed - set(classes.names)):
        notes.append(f"These categories have no objects and are left out: {some(unused)}.")
    return Dataset(classes, splits, notes)


class CocoFile:
    """One annotation file. Classes are matched by name, since ids differ between files."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.repairs: Counter[str] = Counter()
        content = read_json(path)
        for key in ("images", "categories", "annotations"):
            if not isinstance(content, dict) or not isinstance(content.get(key), list):
                raise SageError(f"{path} is not a COCO annotation file: it has no '{key}' list.")
        with self.reading("a category"):
            self.names = {int(c["id"]): str(c["name"]) for c in content["categories"]}
        with self.reading("an image"):
            self.images = {image_key(image["id"]): image for image in content["images"]}
        with self.reading("an annotation"):
            self.used = {int(a["category_id"]) for a in content["annotations"]}
            self.annotations = defaultdict(list)
            for annotation in content["annotations"]:
                self.annotations[image_key(annotation["image_id"])].append(annotation)
        self._check_ids(content)

    def _check_ids(self, content: dict) -> None:
        if not self.images:
            raise SageError(f"{self.path} lists no images.")
        for kind, distinct in (("images", self.images), ("categories", self.names)):
            if len(distinct) < len(content[kind]):
                counts = Counter(str(entry["id"]) for entry in content[kind])
                ids = some([key for key, count in counts.items() if count > 1])
                raise SageError(f"{self.path} gives one id to several {kind}: {ids}.")
        for kind, unknown in (
            ("categories", self.used - self.names.keys()),
            ("images", self.annotations.keys() - self.images.keys()),
        ):
            if unknown:
                ids = some(sorted(unknown, key=str))
                raise SageError(f"{self.path} has annotations for unlisted {kind}: ids {ids}.")

    def notes(self) -> list[str]:
        return [f"{self.path}: {count} {what}." for what, count in self.repairs.items()]

    def samples(self, classes: Classes, folder: Path) -> Iterator[Sample]:
        position = {name: index for index, name in enumerate(classes.names)}
        if unknown := sorted({self.names[key] for key in self.used} - position.keys()):
            raise SageError(
                f"{self.path} has classes that the model lacks: {some(unknown)}. "
                f"The model knows {some(classes.names)}."
            )
        labels = {key: position[self.names[key]] for key in self.used}
        for key, image in self.images.items():
            with self.reading(f"image {key}"):
                path = folder / file_name(image)
                size = int(float(image.get("width") or 0)), int(float(image.get("height") or 0))
                size = size if all(size) else upright_size(path)
                yield Sample(path, key, size, self._objects(self.annotations[key], labels, size))

    def _objects(self, entries: list, labels: dict[int, int], size: tuple[int, int]) -> Objects:
        shapes = [self._mask(entry.get("segmentation"), size) for entry in entries]
        pairs = zip(entries, shapes, strict=True)
        table = np.array([_box_and_area(entry, mask, size) for entry, mask in pairs]).reshape(-1, 5)
        return Objects(
            boxes=np.hstack([table[:, :2], table[:, :2] + table[:, 2:4]]),
            labels=np.array([labels[int(entry["category_id"])] for entry in entries], np.int64),
            masks=mask_column(shapes),
            crowd=np.array([int(entry.get("iscrowd") or 0) for entry in entries], bool),
            areas=table[:, 4],
        )

    def _mask(self, segmentation: Any, size: tuple[int, int]) -> Mask | None:
        for part in segmentation if isinstance(segmentation, list) else ():
            if isinstance(part, list) and 0 < len(part) < 6 and np.size(part) < 6:
                self.repairs["polygons with fewer than three points were dropped"] += 1
        return parse_mask(segmentation, size)

    @contextmanager
    def reading(self, what: str) -> Iterator[None]:
        try:
            yield
        except MALFORMED as error:
            raise SageError(f"{self.path}: {what} is malformed: {explain(error)}.") from None


def explain(error: Exception) -> str:
    return f"the field {error} is missing" if isinstance(error, KeyError) else first_line(error)


def image_key(value: Any) -> int | str:
    """7, 7.0 and "7" are one image; other text stays text."""
    return value if isinstance(value, str) and not value.isdecimal() else int(value)


def file_name(image: dict) -> str:
    return image["file_name"].replace("\\", "/")


def parse_mask(segmentation: Any, size: tuple[int, int]) -> Mask | None:
    """Checked here, because COCO's C code trusts lengths and sizes."""
    if not segmentation:
        return None
    if isinstance(segmentation, dict):
        (height, width), counts = map(int, segmentation["size"]), segmentation["counts"]
        if (width, height) != size:
            raise ValueError(f"a mask is {width} x {height} px, its image {size[0]} x {size[1]}")
        if isinstance(counts, str):
            if masks.run_total(counts) == width * height:
                return {"size": [height, width], "counts": counts}
        elif sum(runs := [int(run) for run in counts]) == width * height and min(runs) >= 0:
            return masks.from_runs(runs, size)
        raise ValueError("a mask's run lengths do not add up to its size")
    parts = segmentation if isinstance(segmentation[0], list) else [segmentation]
    polygons = [np.array(part, np.float64).reshape(-1, 2) for part in parts]
    if not all(np.abs(polygon).max(initial=0) < 100 * max(size) for polygon in polygons):
        raise ValueError("a polygon has a point that is not a number or is far off the image")
    return [polygon for polygon in polygons if len(polygon) >= 3] or None


def parse_box(bbox: Any) -> list[float]:
    box = [float(value) for value in bbox]
    if len(box) != 4 or not all(map(isfinite, box)):
        raise ValueError(f"bbox {bbox} is not four numbers [x, y, width, height]")
    return box


def _box_and_area(entry: dict, mask: Mask | None, size: tuple[int, int]) -> list[float]:
    box, area = entry.get("bbox"), entry.get("area")
    if mask is not None and (not box or area is None):
        mask_box, mask_area = masks.box_and_area(mask, size)
        box, area = box or mask_box, mask_area if area is None else area
    box = parse_box(box or entry["bbox"])
    return [*box, box[2] * box[3] if area is None else float(area)]


def classes_in(files: Sequence[CocoFile]) -> Classes:
    """The categories that have objects, in order of id. Roboflow adds a parent that has none."""
    ids: dict[str, int] = {}
    for file in files:
        for key in sorted(file.used):
            ids.setdefault(file.names[key], max(ids.values()) + 1 if key in ids.values() else key)
    return Classes(tuple(ids), tuple(ids.values()))


def _words(path: Path) -> set[str]:
    return set(re.findall("[a-z]+", str(path).lower()))


def _find_label_files(root: Path) -> dict[str, Path]:
    found = {
        path: _words(path.relative_to(root))
        for pattern in ("*.[jJ][sS][oO][nN]", "*/*.[jJ][sS][oO][nN]")
        for path in sorted(root.glob(pattern))
        if not path.name.startswith(".")
    }
    found = {path: words for path, words in found.items() if not words & _OTHER_LABELS}
    by_split = {
        split: [path for path, words in found.items() if words & names]
        for split, names in _SPLIT_WORDS.items()
    }
    if not by_split["train"]:
        others = [path for path in found if path not in by_split["val"]]
        by_split["train"] = [path for path in others if "test" not in found[path]] or (
            [] if by_split["val"] else others
        )
    for split, paths in by_split.items():
        if len(paths) > 1:
            names = some([path.relative_to(root) for path in paths])
            raise SageError(f"{root} has several possible {split} labels: {names}. Keep one.")
    if not any(by_split.values()):
        raise SageError(
            f"No COCO annotation file was found in {root}. Expected, for example, "
            "annotations/instances_train.json or train/_annotations.coco.json."
        )
    return {split: paths[0] for split, paths in by_split.items() if paths}


def _find_image_folder(root: Path, file: CocoFile) -> Path:
    """The first of the usual folders that holds the file's first images, or most of them."""
    split, beside = file.path.stem.rpartition("_")[2], file.path.parent
    usual = [root / split, root / "images" / split, root / split / "images"]
    usual += [beside, beside / "images", root / "images", root]
    with file.reading("an image"):
        names = [file_name(image) for image in list(file.images.values())[:20]]
    return max(
        usual, key=lambda folder: (sum((folder / n).exists() for n in names), folder.is_dir())
    )


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """The collector would walk millions of parsed objects again and again, and free none."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
