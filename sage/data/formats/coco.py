"""COCO JSON: polygons, both run-length forms, crowds and images without objects."""

import gc
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import isfinite
from pathlib import Path
from typing import Any

import numpy as np

from sage.data import masks
from sage.data.formats.layout import (
    SPLIT_WORDS,
    DataSettings,
    classes_named,
    into_splits,
    split_in,
    words,
)
from sage.data.images import upright_size
from sage.data.sample import Classes, Dataset, Mask, Objects, Sample, mask_column
from sage.errors import SageError, first_line, some
from sage.files import read_json

_KINDS = {"captions", "info", "keypoints", "panoptic", "stuff", "results", "predictions"}
MALFORMED = (AttributeError, IndexError, KeyError, OverflowError, TypeError, ValueError)


class CocoFile:
    """One annotation file. Classes are matched by name, since ids differ between files.

    The keypoint and panoptic forms are subclasses, which fill in the last five methods.
    """

    word = "instances"
    """What such a file usually has in its name."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.repairs: Counter[str] = Counter()
        content = read_json(path)
        for key in ("images", "categories", "annotations"):
            if not isinstance(content, dict) or not isinstance(content.get(key), list):
                raise SageError(f"{path} is not a COCO annotation file: it has no '{key}' list.")
        self.categories = content["categories"]
        with self.reading("a category"):
            self.names = {int(c["id"]): str(c["name"]) for c in content["categories"]}
        with self.reading("an image"):
            self.images = {image_key(image["id"]): image for image in content["images"]}
        with self.reading("an annotation"):
            entries = self.entries(content)
            self.used = {int(entry["category_id"]) for entry in entries}
            self.annotations = defaultdict(list)
            for annotation in entries:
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
        classes_named((self.names[key] for key in self.used), classes, self.path)
        self.check(classes)
        position = {name: index for index, name in enumerate(classes.names)}
        labels = {key: position[self.names[key]] for key in self.used}
        reach = [np.zeros((0, 4))]
        for key, image in self.images.items():
            with self.reading(f"image {key}"):
                path = folder / file_name(image)
                size = int(float(image.get("width") or 0)), int(float(image.get("height") or 0))
                size = size if all(size) else upright_size(path)
                objects = self._objects(self.annotations[key], labels, size)
                self.add_to(objects, self.annotations[key], classes)
                yield Sample(path, key, size, objects, label_map=self.label_map(key))
            reach.append(np.hstack([objects.boxes[:, 2:], objects.boxes[:, 2:] / size]))
        self._check_units(np.concatenate(reach))

    def _check_units(self, reach: np.ndarray) -> None:
        """`reach` is each box's far corner, in pixels and then in fractions of its image."""
        if len(reach) >= 5 and (reach[:, :2] <= 2).all():
            problem = "all lie within two pixels, as boxes in fractions of the image do"
        elif len(reach) >= 5 and (reach[:, 2:] > 1.1).any(1).mean() > 0.3:
            problem = "often run far past their images, as boxes given by two corners do"
        else:
            return
        raise SageError(
            f"The boxes in {self.path} {problem}. COCO's are [x, y, width, height] in px."
        )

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

    def entries(self, content: dict) -> list[dict]:
        """One for each object."""
        return content["annotations"]

    def describe(self, classes: Classes) -> Classes:
        """Add what the categories say beyond their names."""
        return classes

    def check(self, classes: Classes) -> None:
        """Raise if that does not agree with these classes."""

    def add_to(self, objects: Objects, entries: list[dict], classes: Classes) -> None:
        """Fill in the form's own columns."""

    def label_map(self, key: int | str) -> Path | None:
        return None


def read_folder(
    root: Path, settings: DataSettings, classes: Classes | None, form: type[CocoFile] = CocoFile
) -> Dataset:
    paths = _find_label_files(root, settings, form.word)
    if classes is not None and "val" in paths.values():
        paths = {path: use for path, use in paths.items() if use == "val"}
    with _without_garbage_collection():
        files = {form(path): use for path, use in paths.items()}
        classes = classes or classes_in(list(files))
        splits = into_splits(
            (use, sample)
            for file, use in files.items()
            for sample in file.samples(classes, _find_image_folder(root, file))
        )
    notes = [note for file in files for note in file.notes()]
    listed = {name for file in files for name in file.names.values()}
    if unused := sorted(listed - set(classes.names)):
        notes.append(f"These categories have no objects and are left out: {some(unused)}.")
    return Dataset(classes, splits, notes)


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
    box, area = entry.get("bbox"), float(entry.get("area") or 0) or None  # some tools write 0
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
    if not ids:
        raise SageError(f"{files[0].path} has no objects.")
    with files[0].reading("a category"):
        return files[0].describe(Classes(tuple(ids), tuple(ids.values())))


def _find_label_files(root: Path, settings: DataSettings, word: str) -> dict[Path, str]:
    """Each file that is needed, with its use: "train" or "val"."""
    patterns = ("*.[jJ][sS][oO][nN]", "*/*.[jJ][sS][oO][nN]")
    paths = [p for pattern in patterns for p in sorted(root.glob(pattern)) if p.name[0] != "."]
    found = {path: {*words(path.relative_to(root))} for path in settings.chosen(root, paths)}
    fitting = [path for path in found if word in found[path]]
    fitting = fitting or [path for path in found if not found[path] & _KINDS]

    by_split = defaultdict(list)
    for path in fitting:
        by_split[split_in(path.relative_to(root))].append(path)
    unnamed = by_split.pop(None, [])
    if "train" not in by_split and (lone := unnamed or ("val" not in by_split and fitting)):
        by_split["train"] = lone
    uses = {}
    for split, paths in by_split.items():
        if split is None or (use := settings.use_of(split)) is None:
            continue
        if len(paths) > 1:
            names = some([path.relative_to(root) for path in paths])
            raise SageError(f"{root} has several possible {split} labels: {names}. Keep one.")
        uses[paths[0]] = use
    if not uses:
        raise SageError(
            f"No COCO annotation file was found in {root}. Expected, for example, "
            f"annotations/{word}_train.json or train/_annotations.coco.json."
        )
    return dict(sorted(uses.items(), key=lambda pair: pair[1]))


def _find_image_folder(root: Path, file: CocoFile) -> Path:
    """The first of the usual folders that holds the file's first images, or most of them."""
    ending, beside = file.path.stem.rpartition("_")[2], file.path.parent
    split = split_in(file.path.relative_to(root))
    spellings = [
        ending,
        *(word for word, name in SPLIT_WORDS.items() if name == split),
    ]
    usual = [root / f.format(s) for s in spellings for f in ("{}", "images/{}", "{}/images")]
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
