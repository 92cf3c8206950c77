"""Rotated boxes to score: labels without their images, and results as SAGE or DOTA writes them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path, PureWindowsPath

import numpy as np

from sage.data.formats import read_dataset, rotated
from sage.data.formats.coco import MALFORMED, explain
from sage.data.formats.layout import DataSettings, Layout, classes_named
from sage.data.sample import Classes, Objects, Sample
from sage.errors import SageError
from sage.files import read_json, read_lines


def read_truth(folder: Path, settings: DataSettings) -> tuple[Sequence[Sample], Classes]:
    """A dataset's validation split or, from a folder of label files alone, all of them."""
    layout = Layout(folder, settings)
    if layout.images or not folder.is_dir():
        dataset = read_dataset(rotated.read_folder, folder, settings, None)
        return dataset.splits["val"], dataset.classes
    files = {p: rotated.read_file(p)[0] for p in layout.one_labelling(rotated.label_files(layout))}
    classes = classes_named((row.name for rows in files.values() for row in rows), None, folder)
    return [
        Sample(p, str(p), None, rotated.objects(rows, classes)) for p, rows in files.items()
    ], classes


def read_results(
    path: Path, samples: Sequence[Sample], classes: Classes
) -> dict[int | str, Objects]:
    """From a `predictions.json`, or from a folder of DOTA's `Task1_<class>.txt` files."""
    ids = {sample.path.stem: sample.id for sample in samples}
    if len(ids) < len(samples):
        raise SageError("Some labelled images share a name, so results cannot be matched to them.")
    rows = defaultdict(list)
    try:
        for stem, name, *numbers in _dota_rows(path) if path.is_dir() else _json_rows(path):
            if stem not in ids:
                raise ValueError(f"{stem} is not one of the labelled images")
            if len(numbers) != 9 or not np.isfinite(values := np.array(numbers, float)).all():
                raise ValueError(f"a result for {stem} is not a score and eight coordinates")
            if name in classes.names:  # a class that the truth lacks has no AP to lower
                rows[ids[stem]].append([classes.names.index(name), *values])
    except MALFORMED as error:
        raise SageError(f"{path}: {explain(error)}.") from None
    found = {}
    for key, table in zip(rows, map(np.array, rows.values()), strict=True):
        found[key] = rotated.from_corners(table[:, 2:].reshape(-1, 4, 2), table[:, 0].astype(int))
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
