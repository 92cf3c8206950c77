"""What readers share: which split a file is in, and which image a label file belongs to."""

import logging
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cache, cached_property
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Literal
from urllib.parse import unquote

from sage.data.images import SUFFIXES
from sage.data.sample import Classes
from sage.errors import SageError, some
from sage.files import read_lines, walk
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
    side: int | None = None
    """In a model file: the training images' median long side, in pixels."""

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
        return [file for file in files if _contains(file.parts[len(root.parts) :], wanted)]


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

    def __init__(self, root: Path, settings: DataSettings) -> None:
        self.root, self.settings = root, settings
        self.notes: list[str] = []
        self.preferred_lists = "Main"  # the folder under ImageSets
        self._sniffed: dict[Callable, list[Path]] = {}

    @cached_property
    def entries(self) -> list[os.DirEntry]:
        return list(walk(self.root))

    @cached_property
    def _by_suffix(self) -> dict[str, list[Path]]:
        by_suffix = defaultdict(list)
        for entry in self.entries:
            by_suffix[f".{entry.name.rpartition('.')[2].lower()}"].append(Path(entry.path))
        return by_suffix

    def with_suffix(self, *suffixes: str) -> list[Path]:
        return [path for suffix in sorted(suffixes) for path in self._by_suffix.get(suffix, ())]

    def named(self, *names: str) -> list[Path]:
        """The files that have one of these names in any case, the least deep first."""
        files = self.with_suffix(*{Path(name).suffix for name in names})
        return sorted((p for p in files if p.name.lower() in names), key=lambda p: len(p.parts))

    @cached_property
    def images(self) -> list[Path]:
        return self.with_suffix(*SUFFIXES)

    def folder_of(self, path: Path) -> Path:
        return _folder(path.parts[len(self.root.parts) : -1])

    def sniffed(self, suffix: str, fits: Callable[[str], bool]) -> list[Path]:
        """The label files of each folder in which the start of some file `fits`."""
        if fits not in self._sniffed:
            folders = defaultdict(list)
            for path in self.with_suffix(suffix):
                if path not in self.lists and path.stem.lower() not in _NOT_LABELS:
                    folders[self.folder_of(path)].append(path)
            self._sniffed[fits] = [
                path
                for paths in folders.values()
                if any(map(fits, islice(filter(None, map(start_of, paths)), _SNIFFED)))
                for path in paths
                if not self.images or _plain(path.stem) in self._by_stem or fits(start_of(path))
            ]
        return self._sniffed[fits]

    @cached_property
    def lists(self) -> dict[Path, SplitName]:
        """Files such as train.txt, with the split that each lists."""
        found = [path for path in self.with_suffix(".txt") if path.stem.lower() in SPLIT_WORDS]
        return {path: SPLIT_WORDS[path.stem.lower()] for path in found}

    @cached_property
    def _own_lists(self) -> dict[Path, SplitName]:
        preferred = {p: s for p, s in self.lists.items() if p.parent.name == self.preferred_lists}
        return preferred or self.lists

    @cached_property
    def _listed(self) -> dict[Path, SplitName]:
        """The split of each image that a list names, by its name or by the end of its path."""
        listed: dict[Path, SplitName] = {}
        lost, twice = [], set()
        for path, split in self._own_lists.items():
            for line in read_lines(path):
                images = self.called(line) or self.called(re.split(r"[\s,;]", line)[0])
                lost += [] if images or not self.settings.use_of(split) else [line]
                for image in images:
                    uses = {self.settings.use_of(s) for s in (split, listed.get(image, ""))}
                    if uses == {"train", "val"} and not split_in(self.folder_of(image)):
                        twice.add(image.stem)
                    if self.settings.use_of(listed.get(image, "")) != "val":
                        listed[image] = split  # validation wins, so that it is never trained on
        if lost:
            self.notes.append(f"{len(lost)} entries of the lists name no image: {some(lost)}.")
        if twice:
            self.notes.append(in_both_splits(sorted(twice)))
        return listed

    @cached_property
    def _by_stem(self) -> dict[str, list[Path]]:
        by_stem = defaultdict(list)
        for image in self.images:
            by_stem[_plain(image.stem)].append(image)
        return dict(by_stem)

    def called(self, entry: str) -> list[Path]:
        """The images of this name, with or without a suffix, whose paths end most like it."""
        name = PurePosixPath(entry.strip("\"'").replace("\\", "/"))
        stem = name.stem if name.suffix.lower() in SUFFIXES else name.name
        images = self._by_stem.get(_plain(stem)) or self._by_stem.get(_plain(unquote(stem)), [])
        folders = name.parts[:-1]
        for start in range(len(folders)):
            if closer := [
                i for i in images if i.parts[start - len(name.parts) : -1] == folders[start:]
            ]:
                return closer
        return images

    def locate(self, name: str, label: Path) -> Path | None:
        """The image that a label file names, perhaps by its path on another machine."""
        suffix = PurePosixPath(name).suffix.lower()
        return self._nearest(
            label, [i for i in self.called(name) if suffix in (i.suffix.lower(), "")]
        )

    def use_of(self, image: Path, unlisted: SplitName | None = None) -> str | None:
        """From its folder's name, or else from the lists. Without either, it is for training."""
        split = self._split_of(image) or unlisted
        return split and self.settings.use_of(split)

    def _split_of(self, image: Path) -> SplitName | None:
        unlisted: SplitName | None = None if "train" in self._own_lists.values() else "train"
        return split_in(self.folder_of(image)) or self._listed.get(image, unlisted)

    def match(
        self,
        labels: Sequence[Path],
        images: Sequence[Path] | None = None,
        stated: Callable[[Path], str] = lambda label: "",
    ) -> dict[Path, Path]:
        """Each labelled image's label file: by name or, failing that, by what the file states."""
        allowed = set(self.images if images is None else images)

        def image_of(label: Path) -> Path | None:
            for stem in (label.stem, LABEL_ENDING.sub("", label.stem), Path(label.stem).stem):
                if found := [i for i in self._by_stem.get(_plain(stem), ()) if i in allowed]:
                    return self._nearest(label, found)
            return self.locate(name, label) if (name := stated(label)) else None

        return self.one_labelling(labels, image_of)

    def unmatched(self, matched: Collection[Path]) -> list[Path]:
        """The images without labels that lie beside some with them."""
        folders = set(map(self.folder_of, matched))
        return [i for i in self.images if i not in matched and self.folder_of(i) in folders]

    def in_use(
        self, matched: dict[Path, Path], others: Sequence[Path]
    ) -> list[tuple[str, Path, Path]]:
        """The use, image and label file of each that is needed. Notes say what is left out."""
        left_out = {
            "have no label file": [i.name for i in others if i not in matched and self.use_of(i)],
            "are in no split's list": [i.name for i in matched if self._split_of(i) is None],
        }
        for reason, names in left_out.items():
            if names:
                self.notes.append(f"{len(names)} images {reason} and are left out: {some(names)}.")
        return [
            (use, image, label) for image, label in matched.items() if (use := self.use_of(image))
        ]

    def one_labelling(
        self, labels: Sequence[Path], subject: Callable[[Path], Path | None]
    ) -> dict[Path, Path]:
        """Each subject's label file. Of two folders that label the same one, the first is read."""
        sets = defaultdict(list)
        for path in labels:
            sets[_without_split(self.folder_of(path))].append(path)
        chosen: dict[Path, Path] = {}
        for key in sorted(sets, key=lambda key: bool(_SECOND_CHOICE.search("".join(key)))):
            subjects = {label: subject(label) for label in sets[key]}
            if rival := next((chosen[s] for s in subjects.values() if s in chosen), None):
                self.note_rivals(self.folder_of(rival), self.folder_of(sets[key][0]))
                continue
            if lost := [p.relative_to(self.root) for p, found in subjects.items() if not found]:
                raise SageError(
                    f"{len(lost)} label files in {self.root} have no image: {some(lost)}. "
                    "Add the images, or remove these files."
                )
            for label, found in subjects.items():
                if found and (other := chosen.setdefault(found, label)) != label:
                    raise SageError(f"{other} and {label} label the same image. Keep one of them.")
        return chosen

    def note_rivals(self, chosen: object, other: object) -> None:
        self.notes.append(
            f"{self.root} has more than one set of labels. Reading {chosen}, not {other}; "
            "choose with --labels."
        )

    def note_unused(self, listed: Iterable[str], classes: Classes) -> None:
        if unused := sorted({*listed} - {*classes.names}):
            self.notes.append(
                f"{len(unused)} classes have no objects and are left out: {some(unused)}."
            )

    def note_repairs(self, source: Path, repairs: Mapping[str, int]) -> None:
        self.notes += [f"{source}: {count} {what}." for what, count in repairs.items() if count]

    def _nearest(self, label: Path, images: list[Path]) -> Path | None:
        """Of images with one name, the one whose folders are most like the label file's."""
        folder = self.folder_of(label)
        if split := split_in(folder):
            images = [i for i in images if split_in(self.folder_of(i)) in (split, None)]
        if len(images) < 2:
            return images[0] if images else None

        def likeness(image: Path) -> tuple[bool, bool, int]:
            other = self.folder_of(image)
            photo = other == folder or not _holds_masks(other)
            return photo, split_in(other) == split, len({*other.parts} & {*folder.parts})

        best, second = sorted(images, key=likeness, reverse=True)[:2]
        if likeness(best) == likeness(second):
            raise SageError(f"{label} could belong to {best} or to {second}. Keep one of them.")
        return best

    def is_mask(self, image: Path) -> bool:
        """By its folder's name or, as Roboflow exports them, by lying beside its photo."""
        if _holds_masks(self.folder_of(image)):
            return True
        stem = LABEL_ENDING.sub("", image.stem)
        twins = self._by_stem.get(_plain(stem), ()) if stem != image.stem else ()
        return any(twin.parent == image.parent for twin in twins)

    def sample_id(self, image: Path) -> str:
        parts, depth = image.parts, len(self.root.parts)
        return "/".join(parts[depth:] if parts[:depth] == self.root.parts else parts)


def start_of(path: Path, end: bool = False) -> str:
    """Enough of a file to tell its format by; with `end`, its last part too."""
    with path.open("rb") as file:
        content = file.read(8192)
        if end and path.stat().st_size > 8192:
            file.seek(-8192, os.SEEK_END)
            content += file.read()
    return content.replace(b"\0", b"").decode("ascii", "ignore").strip()


def in_both_splits(names: Sequence[str]) -> str:
    return f"{len(names)} images are in both splits, and are not trained on: {some(names)}."


def _plain(stem: str) -> str:
    """macOS writes an accent as a character of its own."""
    return unicodedata.normalize("NFC", stem)


@cache
def _holds_masks(folder: Path) -> bool:
    return bool(_MASK_FOLDER.search(folder.as_posix().lower()))


@cache
def _without_split(folder: Path) -> tuple[str, ...]:
    return tuple(
        w for w in re.findall(r"[^\W\d_]+|\d+", str(folder).lower()) if w not in SPLIT_WORDS
    )


# What DOTA and COD10K ship beside the labels that are usually meant.
_SECOND_CHOICE = re.compile("task2|hbb|reclabel|edge|instance")
LABEL_ENDING = re.compile(r"[-_](mask|masks|gt|label|labels|seg|L)$")

_MASK_FOLDER = re.compile(
    r"annot|mask|(?<!un)label|segmentation(class|object)|ground.?truth"
    r"|(?<![a-z])(gt|gtfine|ann|edge)(?![a-z])"
)
_NOT_LABELS = {"classes", "class_names", "labels", "labelmap", "predefined_classes", "trainval"}
_SNIFFED = 300


@cache
def _folder(parts: tuple[str, ...]) -> Path:
    return Path(*parts)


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
