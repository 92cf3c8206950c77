"""Keeping validation images apart from training's, and making a split where there is none."""

import hashlib
import os

import numpy as np

from sage.data.formats.layout import Layout, in_both_splits
from sage.data.split import Dataset
from sage.errors import SageError

MOST_HELD_OUT = 5000


def settle_splits(dataset: Dataset, layout: Layout, testing: bool) -> None:
    """Afterwards there is a "val" split and, unless `testing`, a "train" one."""
    rows = dataset.rows
    if "train" not in rows and not (testing and "val" in rows):
        raise SageError(f"{layout.root} has no labelled images for training.")
    paths = dataset.samples.paths()
    if testing:
        if "val" not in rows:
            _find_held_out(dataset, paths, layout)
        rows.pop("train", None)
        return
    if "val" not in rows:
        _hold_out(dataset, paths)
    _keep_apart(dataset, paths)
    names = [os.path.basename(paths[row]) for row in rows["train"]]
    dataset.fingerprint = dataset.samples.images(rows["train"]).fingerprint(names)


def _keep_apart(dataset: Dataset, paths: list[str]) -> None:
    train, scored = dataset.rows["train"], {paths[row] for row in dataset.rows["val"]}
    scored |= _copies({paths[row] for row in train} - scored, scored)
    shared = np.array([paths[row] in scored for row in train])
    if shared.all():
        dataset.notes.append("Every training image is scored too, so the scores show only the fit.")
    elif shared.any():
        dataset.rows["train"] = train[~shared]
        dataset.notes.append(in_both_splits([os.path.basename(paths[r]) for r in train[shared]]))


def _copies(paths: set[str], originals: set[str]) -> set[str]:
    """Only files of equal length are read."""
    ours, theirs = ({path: os.stat(path).st_size for path in side} for side in (paths, originals))
    both = {*ours.values()} & {*theirs.values()}
    digests = {_digest(path) for path, length in theirs.items() if length in both}
    return {path for path, length in ours.items() if length in both and _digest(path) in digests}


def _digest(path: str) -> bytes:
    with open(path, "rb") as file:
        return hashlib.sha256(file.read()).digest()


def _hold_out(dataset: Dataset, paths: list[str]) -> None:
    """Set aside a tenth of the images: always the same tenth of the same folder."""
    rows = dataset.rows["train"]
    if len(rows) == 1:
        dataset.rows["val"] = rows
        return
    checksums = np.array([_checksum(paths[row]) for row in rows])
    _, firsts, groups = np.unique(_sources([paths[row] for row in rows]), True, True)
    wanted = min(max(len(firsts) // 10, 1), MOST_HELD_OUT)
    chosen = np.isin(groups, _spread(dataset, rows[firsts], checksums[firsts])[:wanted])
    count = chosen.sum()
    dataset.rows.update(train=rows[~chosen], val=rows[chosen])
    dataset.held_out = tuple(checksums[chosen].tolist())
    dataset.notes.append(
        f"There is no validation split: {count} of the {len(rows)} images are held out as one."
    )


def _sources(paths: list[str]) -> list[str]:
    """Roboflow names its augmented versions of a.jpg a_jpg.rf.HASH.jpg. They stay together."""
    sources = [path.partition(".rf.")[0] for path in paths]
    return sources if len({*sources}) > 1 else paths


def _spread(dataset: Dataset, rows: np.ndarray, checksums: np.ndarray) -> np.ndarray:
    """A seeded order, of which any start has its share of each class and of images with objects."""
    samples = dataset.samples
    kinds = (2 * samples.labels + np.isin(np.arange(len(samples)), samples.owners))[rows]
    order = np.lexsort([checksums, kinds])
    _, starts, counts = np.unique(kinds[order], return_index=True, return_counts=True)
    places = np.arange(len(rows)) - np.repeat(starts, counts)
    # A kind's only image comes last, and images with objects before those without.
    shares = (places + (np.repeat(counts, counts) == 1)) / np.repeat(counts, counts)
    return order[np.lexsort([-kinds[order], shares])]


def _find_held_out(dataset: Dataset, paths: list[str], layout: Layout) -> None:
    """In the folder that a model was trained on, those images; in one without splits, all."""
    rows, settings = dataset.rows["train"], layout.settings
    checksums = set(settings.held_out)
    held_out = rows[[_checksum(paths[row]) in checksums for row in rows]]
    if not len(held_out) and layout.names_a_training_split():
        raise SageError(
            f"{layout.root} has no {settings.score_on} split. Choose another with --split: "
            "train scores the training images."
        )
    dataset.rows["val"] = held_out if len(held_out) else rows
    which = f"the {len(held_out)} that training held out" if len(held_out) else f"all {len(rows)}"
    dataset.notes.append(
        f"There is no {settings.score_on} split. Of the images, {which} are scored."
    )


def _checksum(path: str) -> int:
    """Of an image's name and its second half's start, which moving the dataset does not change."""
    with open(path, "rb") as file:
        file.seek(file.seek(0, os.SEEK_END) // 2)
        content = os.fsencode(os.path.basename(path)) + file.read(1024)
    return int.from_bytes(hashlib.sha256(content).digest()[:6], "big")
