"""Rotated boxes to score: labels without their images, and results as SAGE or DOTA writes them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path, PureWindowsPath

import numpy as np

from sage.data.formats import DOTA, ROTATED_VOC, dota, pairing, voc
from sage.data.formats.layout import Layout
from sage.data.formats.names import classes_named, label_of, warn_of_unknown
from sage.data.formats.shapes import MALFORMED, explain, to_objects
from sage.data.opening import open_dataset
from sage.data.sample import Classes, Objects, Sample
from sage.data.settings import DataSettings
from sage.errors import SageError
from sage.files import read_json, read_lines


def read_truth(folder: Path, settings: DataSettings) -> tuple[Sequence[Sample], Classes]:
    """A dataset's validation split or, from a folder that has none, all of its label files."""
    layout = Layout(folder, settings) if folder.is_dir() else None
    if layout is None or any(layout.use_of(image) == "val" for image in layout.images):
        dataset = open_dataset(folder, "rotated", settings)
        return dataset.splits["val"], dataset.classes
    files = settings.chosen(folder, [*ROTATED_VOC.files(layout), *DOTA.files(layout)])
    labels = pairing.one_labelling(layout, files, lambda label: Path(label.stem)).values()
    shapes = {p: (voc if p.suffix.lower() == ".xml" else dota).read_file(p).shapes for p in labels}
    classes = classes_named((s.name for found in shapes.values() for s in found), None, folder)
    return [
        Sample(p, str(p), None, _rotated(found, classes)) for p, found in shapes.items()
    ], classes


def _rotated(shapes: list, classes: Classes) -> Objects:
    objects = to_objects(shapes, classes)
    objects.corners = objects.outlines()
    return objects


def read_results(
    path: Path, samples: Sequence[Sample], classes: Classes
) -> dict[int | str, Objects]:
    """From a `predictions.json`, or from a folder of DOTA's `Task1_<class>.txt` files."""
    ids = {sample.path.stem: sample.id for sample in samples}
    if len(ids) < len(samples):
        raise SageError("Some labelled images share a name, so results cannot be matched to them.")
    rows, unknown = defaultdict(list), []
    try:
        for stem, name, *numbers in _dota_rows(path) if path.is_dir() else _json_rows(path):
            if stem not in ids:
                raise ValueError(f"{stem} is not one of the labelled images")
            if len(numbers) != 9 or not np.isfinite(values := np.array(numbers, float)).all():
                raise ValueError(f"a result for {stem} is not a score and eight coordinates")
            if (label := label_of(name, classes)) is None:
                unknown.append(name)
            else:
                rows[ids[stem]].append([label, *values])
    except MALFORMED as error:
        raise SageError(f"{path}: {explain(error)}.") from None
    warn_of_unknown(unknown, path)
    found = {}
    for key, table in zip(rows, map(np.array, rows.values()), strict=True):
        found[key] = Objects.from_corners(table[:, 2:].reshape(-1, 4, 2), table[:, 0].astype(int))
        found[key].scores = table[:, 1]
    return found


def _json_rows(path: Path) -> Iterator[tuple]:
    for entry in read_json(path):
        stem = PureWindowsPath(entry["file_name"]).stem  # takes either kind of slash
        yield stem, entry["category_name"], entry["score"], *entry["polygon"]


def _dota_rows(folder: Path) -> Iterator[tuple]:
    if not (files := sorted(folder.glob("Task1_*.txt"))):
        raise ValueError("it holds no Task1_<class>.txt files")
    for path in files:
        for line in read_lines(path):
            stem, *numbers = line.rsplit(None, 9)
            yield stem, path.stem.removeprefix("Task1_"), *numbers
