"""What readers share: which split a file is in, and which image a label file belongs to."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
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
    **dict.fromkeys(("train", "training", "trainannot"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "valannot"), "val"),
    **dict.fromkeys(("test", "testing", "testannot"), "test"),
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

    def use_of(self, split: str) -> str | None:
        """What one of the folder's splits is for: "train", "val" or nothing."""
        return "val" if split == self.score_on else "train" if split in self.train_on else None

    def chosen(self, root: Path, files: Sequence[Path]) -> list[Path]:
        """The files at or below `labels`, which may be given from the folder or from here."""
        if self.labels is None:
            return list(files)
        for place in (root / self.labels, Path(self.labels)):
            if place.exists() and (real := place.resolve()).is_relative_to(root.resolve()):
                wanted = real.relative_to(root.resolve()).parts
                return [f for f in files if _contains(f.relative_to(root).parts, wanted)]
        wanted = Path(self.labels).parts  # a name that each split's folder has, such as labelTxt
        if found := [f for f in files if _contains(f.relative_to(root).parts, wanted)]:
            return found
        raise SageError(f"There are no labels at '{self.labels}' in {root}.")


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
    def _listed(self) -> dict[str, SplitName]:
        listed = {}
        for path, split in self.lists.items():
            for line in read_lines(path):
                for entry in (line, line.split()[0]):
                    name = PurePosixPath(entry.replace("\\", "/"))
                    listed[name.stem if name.suffix.lower() in SUFFIXES else name.name] = split
        return listed

    def use_of(self, image: Path) -> str | None:
        """From its folder's name, or else from the lists. Without either, it is for training."""
        split = split_in(self.folder_of(image))
        if split is None:
            split = self._listed.get(
                image.stem, None if "train" in self.lists.values() else "train"
            )
        return split and self.settings.use_of(split)

    def one_labelling(self, files: Sequence[Path]) -> list[Path]:
        """Where the same images are labelled twice, the first set or the one that was asked for."""
        sets = defaultdict(list)
        for path in self.settings.chosen(self.root, files):
            sets[tuple(w for w in words(self.folder_of(path)) if w not in SPLIT_WORDS)].append(path)
        first, *others = sets.values() or [[]]
        stems = {path.stem for path in first}
        rivals = [paths for paths in others if any(path.stem in stems for path in paths)]
        if rivals:
            names = some([self.folder_of(paths[0]) for paths in rivals])
            self.notes.append(
                f"{self.root} has more than one set of labels. Reading {self.folder_of(first[0])}, "
                f"not {names}; choose with --labels."
            )
        return first + [path for paths in others if paths not in rivals for path in paths]

    def pair(self, labels: Sequence[Path], images: Sequence[Path]) -> list[tuple[Path, Path]]:
        """(image, label file), matched by name. Images that are left out are counted in a note."""
        by_stem = defaultdict(list)
        for image in images:
            by_stem[image.stem].append(image)
        pairs, lost = [], []
        for label in labels:
            found = by_stem.get(label.stem) or by_stem.get(LABEL_ENDING.sub("", label.stem))
            if found:
                pairs.append((self._nearest(label, found), label))
            else:
                lost.append(label.relative_to(self.root))
        if lost:
            raise SageError(f"{len(lost)} label files in {self.root} have no image: {some(lost)}.")
        paired = {image for image, _ in pairs}
        if bare := [i.name for i in images if i not in paired and self.use_of(i)]:
            self.notes.append(
                f"{len(bare)} images have no label file and are left out: {some(bare)}."
            )
        return [(image, label) for image, label in pairs if self.use_of(image)]

    def _nearest(self, label: Path, images: list[Path]) -> Path:
        """Of images with one name, the one whose folders are most like the label file's."""
        if len(images) == 1:
            return images[0]
        folder = self.folder_of(label)

        def likeness(image: Path) -> tuple[bool, int]:
            other = self.folder_of(image)
            return split_in(other) == split_in(folder), len({*other.parts} & {*folder.parts})

        best, second = sorted(images, key=likeness, reverse=True)[:2]
        if likeness(best) == likeness(second):
            raise SageError(f"{label} could belong to {best} or to {second}. Keep one of them.")
        return best

    def sample_id(self, image: Path) -> str:
        return image.relative_to(self.root).as_posix()


LABEL_ENDING = re.compile(r"[-_](mask|masks|gt|label|labels|seg|L)$")


@cache
def _relative(folder: Path, root: Path) -> Path:
    return folder.relative_to(root)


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
