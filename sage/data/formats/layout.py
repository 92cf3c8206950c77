"""What readers share: which split a file is in, and which image a label file belongs to."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property
from pathlib import Path, PurePosixPath
from typing import Literal

from sage.data.images import SUFFIXES, find_files
from sage.data.sample import Classes, Sample, Split
from sage.errors import SageError, some
from sage.files import read_lines
from sage.settings import Settings

SplitName = Literal["train", "val", "test"]

SPLIT_WORDS: dict[str, SplitName] = {
    **dict.fromkeys(("train", "training", "trainannot", "traindataset", "tr"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "valannot"), "val"),
    **dict.fromkeys(("test", "testing", "testannot", "testdataset", "te"), "test"),
}


class DataSettings(Settings):
    root: str | None = None
    folder: str | None = None
    """The dataset's usual folder under $SAGE_DATA, used when there is no `root`."""
    labels: str | None = None
    """Which labels to read, where a folder has several: a path inside it."""
    ignore_index: int | None = None
    """The value in label maps that is no class. By default 255, and 0 for ADE20K."""
    train_on: tuple[SplitName, ...] = ("train",)
    score_on: SplitName = "val"
    fingerprint: str | None = None
    """Filled in by the run, so that it is not resumed on other data."""
    held_out: tuple[int, ...] = ()
    """In a model file: checksums of the images held out for want of a validation split."""

    def use_of(self, split: str) -> str | None:
        """What one of the folder's splits is for: "train", "val" or nothing."""
        return "val" if split == self.score_on else "train" if split in self.train_on else None

    def inside(self, root: Path) -> "DataSettings":
        """With `labels` as a path from the dataset's folder, if it was given from here."""
        place, real = Path(self.labels or root).resolve(), root.resolve()
        if self.labels and place.exists() and place.is_relative_to(real):
            return self.model_copy(update={"labels": str(place.relative_to(real))})
        return self

    def chosen(self, root: Path, files: Sequence[Path]) -> list[Path]:
        """The files at or below `labels`, which may be a name that each split's folder has."""
        if self.labels is None:
            return list(files)
        wanted = Path(self.inside(root).labels or "").parts
        if found := [f for f in files if _contains(f.relative_to(root).parts, wanted)]:
            return found
        raise SageError(f"There are no labels at '{self.labels}' in {root}. Choose with --labels.")


def _contains(parts: tuple[str, ...], wanted: tuple[str, ...]) -> bool:
    return any(parts[start : start + len(wanted)] == wanted for start in range(len(parts)))


def words(path: Path | str) -> list[str]:
    return re.findall("[a-z]+", str(path).lower())


@cache
def split_in(path: Path | str) -> SplitName | None:
    """The split that the last such word of a relative path names."""
    return next((SPLIT_WORDS[w] for w in reversed(words(path)) if w in SPLIT_WORDS), None)


class Layout:
    """A dataset's folder, walked once."""

    def __init__(self, root: Path, settings: DataSettings, lists: str = "Main") -> None:
        """`lists` is the folder under ImageSets to prefer."""
        self.root, self.settings, self.preferred_lists = root, settings, lists
        self.files = find_files(root)
        self.notes: list[str] = []

    def with_suffix(self, *suffixes: str) -> list[Path]:
        return [path for path in self.files if path.suffix.lower() in suffixes]

    @cached_property
    def images(self) -> list[Path]:
        return self.with_suffix(*SUFFIXES)

    def folder_of(self, path: Path) -> Path:
        return _relative(path.parent, self.root)

    @cached_property
    def lists(self) -> dict[Path, SplitName]:
        """Files such as train.txt, with the split that each lists."""
        found = [path for path in self.with_suffix(".txt") if path.stem.lower() in SPLIT_WORDS]
        preferred = [path for path in found if path.parent.name == self.preferred_lists]
        return {path: SPLIT_WORDS[path.stem.lower()] for path in preferred or found}

    @cached_property
    def _listed(self) -> dict[Path, SplitName]:
        """The split of each image that a list names, by its name or by the end of its path."""
        listed: dict[Path, SplitName] = {}
        lost = []
        for path, split in self.lists.items():
            for line in read_lines(path):
                images = self._named(line) or self._named(line.split()[0])
                lost += [] if images or not self.settings.use_of(split) else [line]
                for image in images:  # validation wins, so that it is never trained on
                    if self.settings.use_of(listed.get(image, "")) != "val":
                        listed[image] = split
        if lost:
            self.notes.append(f"{len(lost)} entries of the lists name no image: {some(lost)}.")
        return listed

    @cached_property
    def _by_stem(self) -> dict[str, list[Path]]:
        by_stem = defaultdict(list)
        for image in self.images:
            by_stem[image.stem].append(image)
        return dict(by_stem)

    def _named(self, entry: str) -> list[Path]:
        name = PurePosixPath(entry.replace("\\", "/"))
        images = self._by_stem.get(name.stem if name.suffix.lower() in SUFFIXES else name.name, [])
        folders = name.parts[:-1]
        for start in range(len(folders)):
            if closer := [
                i for i in images if i.parts[start - len(name.parts) : -1] == folders[start:]
            ]:
                return closer
        return images

    def use_of(self, image: Path, unlisted: SplitName | None = None) -> str | None:
        """From its folder's name, or else from the lists. Without either, it is for training."""
        split = self._split_of(image) or unlisted
        return split and self.settings.use_of(split)

    def _split_of(self, image: Path) -> SplitName | None:
        unlisted: SplitName | None = None if "train" in self.lists.values() else "train"
        return split_in(self.folder_of(image)) or self._listed.get(image, unlisted)

    def pair(self, labels: Sequence[Path], images: Sequence[Path]) -> list[tuple[Path, Path]]:
        """The (image, label file) pairs that are used, matched by name. Notes say what is not."""
        allowed = set(images)

        def image_of(label: Path) -> Path | None:
            stems = label.stem, LABEL_ENDING.sub("", label.stem)
            found = ([i for i in self._by_stem.get(stem, []) if i in allowed] for stem in stems)
            return self._nearest(label, next(found) or next(found))

        paired = self.one_labelling(labels, image_of)
        left_out = {
            "have no label file": [i.name for i in images if i not in paired and self.use_of(i)],
            "are in no split's list": [i.name for i in paired if self._split_of(i) is None],
        }
        for reason, names in left_out.items():
            if names:
                self.notes.append(f"{len(names)} images {reason} and are left out: {some(names)}.")
        return [(image, label) for image, label in paired.items() if self.use_of(image)]

    def one_labelling(
        self, labels: Sequence[Path], subject: Callable[[Path], Path | None]
    ) -> dict[Path, Path]:
        """Each subject's label file. Of two folders that label the same one, the first is read."""
        sets = defaultdict(list)
        for path in self.settings.chosen(self.root, labels):
            sets[_without_split(self.folder_of(path))].append(path)
        chosen: dict[Path, Path] = {}
        for key in sorted(sets, key=lambda key: bool(_SECOND_CHOICE.search("".join(key)))):
            subjects = {label: subject(label) for label in sets[key]}
            if rival := next((chosen[s] for s in subjects.values() if s in chosen), None):
                self.notes.append(
                    f"{self.root} has more than one set of labels. "
                    f"Reading {self.folder_of(rival)}, not {self.folder_of(sets[key][0])}; "
                    "choose with --labels."
                )
                continue
            if lost := [p.relative_to(self.root) for p, found in subjects.items() if not found]:
                raise SageError(
                    f"{len(lost)} label files in {self.root} have no image: {some(lost)}."
                )
            for label, found in subjects.items():
                if found and (other := chosen.setdefault(found, label)) != label:
                    raise SageError(f"{other} and {label} label the same image. Keep one of them.")
        return chosen

    def _nearest(self, label: Path, images: list[Path]) -> Path | None:
        """Of images with one name, the one whose folders are most like the label file's."""
        folder = self.folder_of(label)
        if split := split_in(folder):
            images = [i for i in images if split_in(self.folder_of(i)) in (split, None)]
        if len(images) < 2:
            return images[0] if images else None

        def likeness(image: Path) -> tuple[bool, int]:
            other = self.folder_of(image)
            return split_in(other) == split, len({*other.parts} & {*folder.parts})

        best, second = sorted(images, key=likeness, reverse=True)[:2]
        if likeness(best) == likeness(second):
            raise SageError(f"{label} could belong to {best} or to {second}. Keep one of them.")
        return best

    def sample_id(self, image: Path) -> str:
        return os.path.relpath(image, self.root)


@cache
def _without_split(folder: Path) -> tuple[str, ...]:
    return tuple(
        w for w in re.findall(r"[^\W\d_]+|\d+", str(folder).lower()) if w not in SPLIT_WORDS
    )


# What DOTA and COD10K ship beside the labels that are usually meant.
_SECOND_CHOICE = re.compile("task2|hbb|reclabel|edge|instance")
LABEL_ENDING = re.compile(r"[-_](mask|masks|gt|label|labels|seg|L)$")


@cache
def _relative(folder: Path, root: Path) -> Path:
    return folder.relative_to(root)


def label_of(name: str, classes: Classes) -> int | None:
    """A result's class, whatever its case."""
    if name in classes.names:
        return classes.names.index(name)
    return next((i for i, n in enumerate(classes.names) if n.casefold() == name.casefold()), None)


def warn_of_unknown(names: Sequence[str], path: Path) -> None:
    if names:
        logging.getLogger(__name__).warning(
            f"{path}: {len(names)} results are not scored, since the labels have no objects of "
            f"their classes: {some(sorted(set(names)))}."
        )


def into_splits(samples: Iterable[tuple[str | None, Sample]]) -> dict[str, Split]:
    """From each sample with its use."""
    by_use = defaultdict(list)
    for use, sample in samples:
        if use is not None:
            by_use[use].append(sample)
    return {use: Split(members) for use, members in by_use.items()}


def classes_named(names: Iterable[str], known: Classes | None, source: Path) -> Classes:
    """The names in order, numbered from 0; or a model's `known` classes, if they cover them."""
    found = sorted(set(names))
    if known is not None:
        if unknown := [name for name in found if name not in known.names]:
            raise SageError(
                f"{source} has classes that the model lacks: {some(unknown)}. "
                f"The model knows {some(known.names)}."
            )
        return known
    if not found:
        raise SageError(f"{source} has no objects.")
    return Classes(tuple(found), tuple(range(len(found))))
