"""Readers: one file a label format, each producing the same `Dataset`."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path

from sage.data.formats.layout import DataSettings
from sage.data.sample import Classes, Dataset, Split
from sage.errors import SageError

Reader = Callable[[Path, DataSettings, Classes | None], Dataset]


def read_dataset(
    reader: Reader, root: Path, settings: DataSettings, classes: Classes | None
) -> Dataset:
    """Read a folder for training or, given a model's `classes`, for testing that model."""
    if not root.is_dir():
        problem = "is not a folder" if root.exists() else "does not exist"
        raise SageError(f"The data folder {root} {problem}. Name the dataset's folder with --data.")
    dataset = reader(root, settings, classes)
    if "train" not in dataset.splits and (classes is None or "val" not in dataset.splits):
        raise SageError(f"{root} has no labelled images for training.")
    if "val" not in dataset.splits:
        _hold_out(dataset)
    if classes is not None:
        dataset.splits.pop("train", None)
    return dataset


def _hold_out(dataset: Dataset) -> None:
    """Set aside a tenth of the images: always the same tenth, so that testing finds it again."""
    samples = dataset.splits["train"]
    if len(samples) == 1:
        dataset.splits["val"] = samples
        dataset.notes.append("There is only one image, so it serves for validation too.")
        return
    ranked = sorted(samples, key=lambda s: hashlib.sha256(os.fsencode(s.path.name)).digest())
    count = min(max(len(ranked) // 10, 1), 5000)
    dataset.splits = {"train": Split(ranked[count:]), "val": Split(ranked[:count])}
    dataset.notes.append(
        f"There is no validation split: {count} of the {len(ranked)} images are held out as one."
    )
