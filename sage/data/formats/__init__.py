"""Readers: one file a label format, each producing the same `Dataset`."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path

from sage.data.formats.layout import DataSettings
from sage.data.sample import Classes, Dataset, Sample, Split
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
    if classes is not None:
        if "val" not in dataset.splits:
            _find_held_out(dataset, settings)
        dataset.splits.pop("train", None)
    elif "val" in dataset.splits:
        _keep_apart(dataset)
    else:
        _hold_out(dataset)
    return dataset


def _keep_apart(dataset: Dataset) -> None:
    train, scored = dataset.splits["train"], {sample.path for sample in dataset.splits["val"]}
    shared = sum(sample.path in scored for sample in train)
    if shared == len(train):
        dataset.notes.append("Every training image is scored too, so the scores show only the fit.")
    elif shared:
        dataset.splits["train"] = Split(sample for sample in train if sample.path not in scored)
        dataset.notes.append(f"{shared} images are in both splits, and are not trained on.")


def _hold_out(dataset: Dataset) -> None:
    """Set aside a tenth of the images: always the same tenth of the same folder."""
    samples = dataset.splits["train"]
    if len(samples) == 1:
        dataset.splits["val"] = samples
        return _keep_apart(dataset)
    ranked = sorted(samples, key=_checksum)
    count = min(max(len(ranked) // 10, 1), 5000)
    dataset.splits = {"train": Split(ranked[count:]), "val": Split(ranked[:count])}
    dataset.held_out = tuple(map(_checksum, ranked[:count]))
    dataset.notes.append(
        f"There is no validation split: {count} of the {len(ranked)} images are held out as one."
    )


def _find_held_out(dataset: Dataset, settings: DataSettings) -> None:
    """In the folder that a model was trained on, those images; in any other, all of them."""
    samples, checksums = dataset.splits["train"], set(settings.held_out)
    held_out = Split(sample for sample in samples if _checksum(sample) in checksums)
    dataset.splits["val"] = held_out or samples
    which = f"the {len(held_out)} that training held out" if held_out else f"all {len(samples)}"
    dataset.notes.append(
        f"There is no {settings.score_on} split. Of the images, {which} are scored."
    )


def _checksum(sample: Sample) -> int:
    """Of an image's name and length, which moving its folder does not change."""
    length = sample.path.stat().st_size if sample.path.exists() else 0
    digest = hashlib.sha256(os.fsencode(f"{sample.path.name} {length}")).digest()
    return int.from_bytes(digest[:6], "big")
