"""From a user's folder to a checked dataset."""

import gc
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from sage.data import formats
from sage.data.checks import check_images, tidy_objects
from sage.data.formats import FORMATS, Format, binary_masks, mm, yolo
from sage.data.formats.layout import Layout
from sage.data.index import Index
from sage.data.needs import NEEDS, Misfit, best_need
from sage.data.sample import Classes
from sage.data.settings import DataSettings
from sage.data.split import Dataset
from sage.data.splitting import settle_splits
from sage.errors import SageError, some
from sage.files import read_text

RECIPES = {
    "boxes": "detect",
    "masks": "instance",
    "rotated": "oriented",
    "keypoints": "keypoint",
    "segments": "panoptic",
    "regions": "semantic",
    "foreground": "pdfnet",
    "classes": "classify",
    "images": "emlr",
}
"""The usual recipe for each need, to point a user to."""


def open_dataset(
    source: Path, need: str, settings: DataSettings, classes: Classes | None = None
) -> Dataset:
    """For training or, given a model's `classes`, for testing that model.

    `source` is a folder, a label file in it such as data.yaml, or a config of the MM libraries.
    """
    wanted = NEEDS[need]
    # Any outline is foreground, whatever its class.
    dataset = read_dataset(source, wanted.formats, settings, classes, need == "foreground")
    if dataset is not None:
        with suppress(Misfit):
            return prepared(dataset, need, source)
    else:
        with suppress(SageError):
            dataset = read_dataset(source, None, settings)
    if dataset is None or dataset.format == formats.IMAGES.name:
        raise nothing_found(source, settings, wanted.what, wanted.formats)
    raise SageError(
        f"{source} has no {wanted.what}. Its labels ({dataset.format}) suit another task. "
        f"Use the '{RECIPES[best_need(dataset)]}' recipe."
    )


def nothing_found(
    source: Path, settings: DataSettings, what: str = "images", among: Sequence[Format] = FORMATS
) -> SageError:
    place = source if settings.labels is None else f"'{settings.labels}' of {source}"
    return SageError(
        f"No {what} were found in {place}. Name the dataset's folder with --data, with its "
        f"images and its labels in one of these formats: {', '.join(k.name for k in among)}. "
        "For another layout, such as Cityscapes', give an MMDetection or MMSegmentation config."
    )


def prepared(dataset: Dataset, need: str, source: Path) -> Dataset:
    wanted = NEEDS[need]
    wanted.prepare(dataset)
    shown = {}
    for use, split in dataset.splits.items():
        shown[use] = np.union1d(split.objects.labels[wanted.learned(split.objects)], split.labels)
        if shown[use].max() < 0 and need != "images":
            raise SageError(
                f"The {use} split of {source} has no objects to learn or score ({wanted.what}), "
                "other than crowds and boxes of zero size. Check that its labels were exported."
            )
    if "train" in shown and len(unseen := np.setdiff1d(shown["val"], [-1, *shown["train"]])):
        names = some([dataset.classes.names[label] for label in unseen])
        dataset.notes.append(f"{len(unseen)} classes are scored but never trained on: {names}.")
    spellings = Counter(name.casefold() for name in dataset.classes.names)
    if alike := [name for name in dataset.classes.names if spellings[name.casefold()] > 1]:
        dataset.notes.append(f"These differ only in case, and are separate classes: {some(alike)}.")
    return dataset


def read_dataset(
    source: Path,
    among: Sequence[Format] | None,
    settings: DataSettings,
    classes: Classes | None = None,
    any_class: bool = False,
) -> Dataset | None:
    """In the first of these formats that the folder has, or without `among`, of any."""
    if not source.exists():
        raise SageError(
            f"The data folder {source} does not exist. Name the dataset's folder with --data."
        )
    testing, classes = classes is not None, None if any_class else classes
    if source.suffix == ".py" and source.is_file():
        layout = Layout(source.parent, settings)
        return _checked(mm.read(layout, source, classes), "mm config", layout, testing)
    layout = _layout(source, settings)
    described = layout.description and read_text(layout.description)
    index = Index(layout, ([kind.name for kind in among or ()], classes, testing, described))
    if (dataset := index.load()) is None:
        with _without_garbage_collection():
            if (found := _choose(layout, among)) is None:
                return None
            kind, files = found
            dataset = _checked(kind.read(layout, files, classes), kind.name, layout, testing)
        index.save(dataset)
    return dataset


def _layout(source: Path, settings: DataSettings) -> Layout:
    if source.is_dir():
        return Layout(source, settings)
    if source.suffix.lower() not in (".yaml", ".yml"):
        raise SageError(
            f"{source} is not a folder. Name the dataset's folder with --data: unpack an archive "
            "first, and choose a label file with --labels."
        )
    return Layout(yolo.root_of(source), settings, description=source)


def _choose(layout: Layout, among: Sequence[Format] | None) -> tuple[Format, list[Path]] | None:
    root, settings = layout.root, layout.settings
    kinds = [kind for kind in among or FORMATS if kind is formats.YOLO or not layout.description]
    found = {kind: files for kind in kinds if (files := settings.chosen(root, kind.files(layout)))}
    if not found:
        return None
    kind, files = next(iter(found.items()))
    for other in found:
        if other not in _NEVER_RIVALS and not {*files} & {*found[other]}:
            layout.note_rivals(*(_place(layout, paths) for paths in (files, found[other])))
    if among is None and found.get(formats.COCO_KEYPOINTS) == files:
        return formats.COCO_KEYPOINTS, files
    if among is None and kind is formats.MASKS and binary_masks.are_soft(files):
        return formats.BINARY_MASKS, files
    return kind, files


# Nearly any folder of images would pass for the first two, and COCO ships the others together.
_NEVER_RIVALS = {
    formats.CLASS_FOLDERS,
    formats.IMAGES,
    formats.COCO_KEYPOINTS,
    formats.COCO_PANOPTIC,
}


def _place(layout: Layout, files: list[Path]) -> str:
    """What --labels could be given to choose these files."""
    folder = layout.folder_of(files[0])
    return files[0].name if len(files) < 3 or not folder.parts else str(folder)


def _checked(dataset: Dataset, name: str, layout: Layout, testing: bool) -> Dataset:
    rows = {"val": dataset.rows["val"]} if testing and "val" in dataset.rows else dataset.rows
    used = np.sort(np.concatenate([np.zeros(0, int), *rows.values()]))
    if len(used) < len(dataset.samples):
        rows = {use: used.searchsorted(own) for use, own in rows.items()}
        dataset = replace(dataset, samples=dataset.samples.images(used), rows=rows)
    dataset.format, dataset.notes = name, layout.notes
    if len(dataset.samples):
        check_images(dataset.samples)
    tidy_objects(dataset, layout.root)
    settle_splits(dataset, layout, testing)
    return dataset


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """The collector would walk millions of parsed objects again and again, and free none."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
