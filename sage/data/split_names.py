"""Which split a folder or a file is named for."""

import re
from collections.abc import Collection
from functools import cache
from pathlib import Path
from typing import Literal

from sage.errors import SageError, some

SplitName = Literal["train", "val", "test"]

SPLIT_WORDS: dict[str, SplitName] = {
    **dict.fromkeys(("train", "training", "trainannot", "traindataset", "tr"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "valannot", "eval"), "val"),
    **dict.fromkeys(("test", "testing", "testannot", "testdataset", "te"), "test"),
}
_FILLERS = {"set", "data", "dataset", "split", "seg", "img", "imgs", "gt", "annotations"}
_FILLERS |= {"image", "images", "mask", "masks", "label", "labels"}


def words(path: Path | str) -> list[str]:
    return re.findall("[a-z]+", str(path).lower())


def own_words(name: str) -> set[str]:
    """What a name says beside its split: nothing for test_images, but "tube" for test_tube."""
    return {*words(name)} - _FILLERS - SPLIT_WORDS.keys()


@cache
def split_part(path: Path | str) -> str:
    """The part of a relative path that names its split, if one does.

    So train/test_tube is for training. Neither val/train nor train/val is.
    """
    parts = [part for part in Path(path).parts if SPLIT_WORDS.keys() & words(part)]
    bare = sorted((p for p in parts if not own_words(p)), key=lambda p: _split_named(p) == "train")
    return next(iter(bare or parts), "")


@cache
def split_in(path: Path | str) -> SplitName | None:
    return _split_named(split_part(path))


def _split_named(name: str) -> SplitName | None:
    return next((SPLIT_WORDS[w] for w in reversed(words(name)) if w in SPLIT_WORDS), None)


def check_split_name(root: Path, folder: Path, folders: Collection[Path]) -> None:
    """Among `folders` of photos, test_rig is a split beside train_rig, but perhaps only a place
    beside site_a."""
    split, name = split_in(folder), split_part(folder)
    if split == "train" or not own_words(name):
        return
    above = folder.parts[: folder.parts.index(name)]
    beside = [other for other in folders if other.parts[: len(above)] == above]
    twins = [other for other in beside if own_words(split_part(other)) == own_words(name)]
    unnamed = sorted(other for other in beside if not split_in(other))
    if unnamed and "train" not in map(split_in, twins):
        raise SageError(
            f"{root} has {name} beside {some(unnamed)}, so it is unclear whether {name} is the "
            f"{split} split. If so, rename it '{split}'. If not, give it a name without that word, "
            "or list the images in train.txt and val.txt."
        )
