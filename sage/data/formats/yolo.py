"""YOLO's text files, one an image: boxes, polygons, poses and oriented boxes."""

import re
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath

import msgspec

from sage.data import masks
from sage.data.formats import pairing
from sage.data.formats.dota import is_dota
from sage.data.formats.layout import Layout, start_of
from sage.data.formats.names import agreed_names, numbered
from sage.data.formats.shapes import (
    Shape,
    Sheet,
    class_name,
    fields,
    is_number,
    number,
    reading,
    to_dataset,
)
from sage.data.formats.skeletons import PERSON_SIGMAS
from sage.data.images import upright_size
from sage.data.parallel import in_parallel
from sage.data.sample import Classes
from sage.data.split import Dataset
from sage.data.split_names import SplitName
from sage.errors import SageError, some
from sage.files import read_lines, read_yaml

MOST_BACKGROUND = 0.8
"""YOLO needs no file for an image without objects. Past this share, files are likely lost."""

_NAMES = re.compile(r"""\b(names|nc|val)["']?\s*:""")  # other tools' YAML files are not parsed
_PERSON_MIRROR = [0, *(k + 1 if k % 2 else k - 1 for k in range(1, 17))]


class Description(msgspec.Struct):
    """What data.yaml says."""

    names: list[str] | dict[int, str] = []
    path: str = ""
    train: str | list[str] = ""
    val: str | list[str] = ""
    valid: str | list[str] = ""
    test: str | list[str] = ""
    kpt_shape: tuple[int, int] | None = None
    kpt_names: dict[str, list[str]] | list[str] = []
    flip_idx: list[int] = []

    @property
    def classes(self) -> dict[int, str]:
        names = self.names if isinstance(self.names, dict) else dict(enumerate(self.names))
        return {key: class_name(name.strip() or key) for key, name in names.items()}

    @property
    def keypoints(self) -> list[str]:
        count = self.kpt_shape[0] if self.kpt_shape else 0
        lists = self.kpt_names.values() if isinstance(self.kpt_names, dict) else [self.kpt_names]
        person = [[*PERSON_SIGMAS]] if self.flip_idx == _PERSON_MIRROR else []
        named = (names for names in (*lists, *person) if len({*names}) == len(names) == count)
        return next(named, [str(key) for key in range(count)])


def label_files(layout: Layout) -> list[Path]:
    """Where some lie where YOLO looks for them, others are backups or predictions."""
    files = layout.sniffed(".txt", _is_yolo)
    if not files or layout.settings.labels is not None:
        return files
    folders = {image.parent for image in layout.images}
    usual = folders | {_labels_folder(folder) for folder in folders}
    return [path for path in files if path.parent in usual] or files


def _labels_folder(images: Path) -> Path:
    before, found, after = f"/{images.as_posix()}/".rpartition("/images/")
    return Path(f"{before}/labels/{after}"[1:]) if found else images


def _own_file(image: Path) -> Path:
    return _labels_folder(image.parent) / f"{image.stem}.txt"


def root_of(description: Path) -> Path:
    """The folder that a data.yaml's `path` names, if that is elsewhere, or else its own."""
    content, beside = read_yaml(description), description.parent
    path = Path(str(content.get("path") or "") if isinstance(content, dict) else "").expanduser()
    place = beside / path
    elsewhere = place.is_dir() and not place.resolve().is_relative_to(beside.resolve())
    return place if elsewhere else beside


def _is_yolo(start: str) -> bool:
    rows = (fields(line, 5) for line in start.splitlines()[:8])
    return not is_dota(start) and any(len(r) >= 5 and all(map(is_number, r[:5])) for r in rows)


def read(layout: Layout, files: list[Path], classes: Classes | None) -> Dataset:
    source, description = _describe(layout)
    matched = pairing.match(layout, files)
    images = _images_in_use(layout, source, description, matched)
    if layout.settings.labels is None:  # a folder of empty or malformed files is not recognised
        usual = {image: _own_file(image) for _, image in images if image not in matched}
        matched |= {image: path for image, path in usual.items() if path.exists()}
    for split in ("train", "val"):
        _note_unlabelled(layout, split, [image for use, image in images if use == split], matched)

    names = description.classes or (
        dict(zip(classes.ids, classes.names, strict=True)) if classes else {}
    )
    load = partial(_read_file, names, description.keypoints, description.kpt_shape)
    sheets = in_parallel(lambda row: load(row[1], matched.get(row[1])), images)
    if not names:
        layout.notes.append("No data.yaml or classes.txt names the classes, so they are numbers.")
        names = {int(s.name): s.name for sheet in sheets for s in sheet.shapes}
    dataset = to_dataset(
        layout, images, sheets, classes, {n: k for k, n in reversed(names.items())}
    )
    mirror, same = description.flip_idx, [*range(len(dataset.classes.keypoints))]
    if classes is None and sorted(mirror) == same != mirror:
        dataset.classes = replace(dataset.classes, mirror=tuple(mirror))
    return dataset


def _note_unlabelled(layout: Layout, use: str, images: list[Path], matched: dict) -> None:
    if unlabelled := [image.name for image in images if image not in matched]:
        count = f"{len(unlabelled)} of {len(images)} {use} images have no label file"
        if len(unlabelled) > MOST_BACKGROUND * len(images):
            raise SageError(
                f"In {layout.root}, {count}: {some(unlabelled)}. Add their labels or, where they "
                "show no objects, an empty file each."
            )
        layout.notes.append(f"{count}, which in YOLO means no objects: {some(unlabelled)}.")


def _describe(layout: Layout) -> tuple[Path | None, Description]:
    """From data.yaml and, for names that it does not give, from a list such as classes.txt."""
    named = {path: _NAMES.search(start_of(path)) for path in layout.with_suffix(".yaml", ".yml")}
    files = [path for path in named if named[path] or path.stem.lower() in ("data", "dataset")]
    files = sorted(files, key=lambda path: (len(path.parts), path.stem != "data"))
    files = [layout.description] if layout.description else files
    source, description = None, Description()
    for path in files:
        content = read_yaml(path)
        if not isinstance(content, dict) or not content.keys() & {"names", "train"}:
            continue
        if source is not None:
            layout.notes.append(f"Reading {source}, not {path}. Give --data either file to choose.")
            break
        with reading(path):
            given = {key: v for key, v in content.items() if v not in ("", "null", "~", "None")}
            source, description = path, msgspec.convert(given, Description, strict=False)
            count, width = description.kpt_shape or (1, 2)
            if not 0 < count <= 10_000 or width not in (2, 3):
                raise ValueError("kpt_shape must be the number of keypoints, and 2 or 3")
            if description.names and int(given.get("nc", 0)) > max(description.classes) + 1:
                raise ValueError(f"nc is {given['nc']}, but it has {len(description.names)} names")
    if not description.names:
        lists = layout.named(
            "classes.txt", "obj.names", "classes.names", "labels.txt", "_darknet.labels"
        )
        description.names = numbered(agreed_names(lists))
    return source, description


def _images_in_use(
    layout: Layout, source: Path | None, description: Description, matched: dict[Path, Path]
) -> list[tuple[str, Path]]:
    """By the splits that data.yaml names or, where it names none that exist, by the folders."""
    entries: dict[SplitName, str | list[str]] = {
        "train": description.train,
        "val": description.val or description.valid,
        "test": description.test,
    }
    images: list[tuple[str, Path]] = []
    bases = [source.parent / description.path, source.parent] if source else []
    for split, entry in entries.items() if source else ():
        for text in [entry] if isinstance(entry, str) else entry:
            if text and (use := layout.settings.use_of(split)):
                if not (found := _images_at(layout, bases, text)):
                    layout.notes.append(f"{source} gives {text} for {split}, which has no images.")
                images += [(use, image) for image in found]
    if isinstance(test := description.test, str) and test and not layout.settings.use_of("test"):
        with suppress(SageError):
            tested = set(_images_at(layout, bases, test))  # its folder may lie inside training's
            kept = [(use, image) for use, image in images if use == "val" or image not in tested]
            images = kept if any(use == "train" for use, _ in kept) else images
    listed = {use for use, _ in images}
    if "train" not in listed:
        every = [*matched, *pairing.unmatched(layout, matched)]
        return [(use, image) for image in every if (use := layout.use_of(image))]
    taken = {image for _, image in images}
    others = [(layout.use_of(image), image) for image in matched if image not in taken]
    images += [("val", image) for use, image in others if use == "val" and use not in listed]
    if left := [image.name for use, image in others if use in listed]:
        layout.notes.append(
            f"{len(left)} labelled images are in no split of {source}: {some(left)}."
        )
    return list(dict.fromkeys(images))


def _images_at(layout: Layout, bases: list[Path], entry: str) -> list[Path]:
    """Of a folder or a list. Only the end of the entry need hold, as in Roboflow's ../train."""
    parts = [p for p in PurePosixPath(entry.replace("\\", "/")).parts if p not in ("/", "..")]
    root = layout.root.resolve()
    inside = [base.resolve() for base in bases if base.resolve().is_relative_to(root)]
    for start in range(max(len(parts), 1)):
        if start == 1:  # shortened, it could name another folder than the one that is meant
            _refuse_outside(root, [(base / entry).resolve() for base in bases])
        for folder in (*(layout.root / base.relative_to(root) for base in inside), layout.root):
            place = folder.joinpath(*parts[start:])
            if place.is_dir():
                return [i for i in layout.images if i.parts[: len(place.parts)] == place.parts]
            if place.is_file():
                lines = (line.strip("\"'") for line in read_lines(place))
                return [layout.locate(line, place) or place.parent / line for line in lines]
    return []


def _refuse_outside(root: Path, places: list[Path]) -> None:
    if outside := [place for place in places if place.exists() and not place.is_relative_to(root)]:
        raise SageError(
            f"The YAML file names {outside[0]}, which is outside {root}. Move or link it into "
            "that folder, and give its path from there."
        )


def _read_file(
    names: dict[int, str], keypoints: list[str], pose: tuple | None, image: Path, path: Path | None
) -> Sheet:
    size = upright_size(image)
    sheet = Sheet([], size)
    for line in read_lines(path) if path else ():
        row = fields(line, 5)
        if path is None or line.startswith("#") or not any(map(is_number, row)):  # a header
            continue
        with reading(path, f"the row {line[:40]!r}"):
            key, *values = map(number, row)
            if key % 1 or key < 0 or (names and key not in names):
                raise ValueError(
                    f"its class, {row[0]}, is not one of: {some([*names]) or '0, 1, ...'}"
                )
            name = names.get(int(key), str(int(key)))
            sheet.shapes.append(_shape(name, values, size, keypoints, pose))
    return sheet


def _shape(
    name: str,
    values: list[float],
    size: tuple,
    keypoints: list[str],
    pose: tuple | None,
) -> Shape:
    if pose and len(values) != 4:
        if len(values) != 4 + pose[0] * pose[1]:
            raise ValueError(f"kpt_shape asks for {4 + pose[0] * pose[1]} numbers after the class")
        shape = _shape(name, values[:4], size, keypoints, pose)
        for keypoint, start in zip(keypoints, range(4, len(values), pose[1]), strict=True):
            x, y, seen = (*values[start : start + pose[1]], 2)[:3]
            known = seen > 0 and min(x, y) >= 0 and max(x, y) > 0
            shape.keypoints[keypoint] = (*_in_pixels([x, y], size), seen) if known else (0, 0, 0)
        return shape
    if len(values) < 4 or len(values) % 2:
        raise ValueError(
            f"it has {len(values)} numbers after the class, but a box has 4 and a polygon an even "
            "number. Remove any confidence column; for poses, give kpt_shape in data.yaml"
        )
    points = _in_pixels(values, size)
    if len(values) == 4:
        x, y, width, height = points
        return Shape(name, (x - width / 2, y - height / 2, x + width / 2, y + height / 2))
    # Four corners may be an oriented box or an outline, so they serve as either.
    corners = points if len(points) == 8 else None
    return Shape(name, masks.box_around(points), [points], corners)


def _in_pixels(fractions: list[float], size: tuple) -> list[float]:
    if min(fractions) < -1 or max(fractions) >= 2:
        raise ValueError("YOLO's coordinates are fractions of the image, from 0 to 1")
    return [value * size[index % 2] for index, value in enumerate(fractions)]
