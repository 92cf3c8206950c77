"""A dataset's folder: its files, which split an image is in, and where a named one lies."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, cached_property
from itertools import islice
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from sage.data.images import SUFFIXES
from sage.data.marks import without_own_output
from sage.data.sample import Classes
from sage.data.settings import DataSettings
from sage.data.split_names import (
    SPLIT_WORDS,
    SplitName,
    check_split_name,
    split_in,
    split_part,
)
from sage.errors import SageError, some
from sage.files import read_lines, walk

LABEL_ENDING = re.compile(r"[-_](mask|masks|gt|label|labels|seg|segmentation|L)$")
PHOTO_FOLDERS = {"images", "image", "img", "imgs", "img_dir", "jpegimages", "leftimg8bit"}

_MASK_FOLDER = re.compile(
    r"annot(?!ated)|mask(?!ed)|label(?!l?ed|l?ing|me)|segmentation(class|object)|ground.?truth"
    r"|(?<![a-z])(gt|gtfine|ann|edge)(?![a-z])"
)
_NOT_LABELS = {"classes", "class_names", "labels", "labelmap", "predefined_classes", "trainval"}
_SNIFFED = 300


class Layout:
    """A dataset's folder, walked once."""

    def __init__(self, root: Path, settings: DataSettings, description: Path | None = None) -> None:
        """`description` is a data.yaml that the user has named."""
        self.root, self.settings, self.description = root, settings, description
        self.notes: list[str] = []
        self.preferred_lists = "Main"  # the folder under ImageSets
        self._sniffed: dict[Callable, list[Path]] = {}
        self._checked: set[str] = set()
        self._claims: dict[str, str] = {}

    @cached_property
    def entries(self) -> list[os.DirEntry]:
        return without_own_output(self.root, list(walk(self.root)))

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

    @cached_property
    def _image_folders(self) -> set[Path]:
        return set(map(self.folder_of, self.images))

    @cached_property
    def _wrapper(self) -> tuple[str, ...]:
        return Path(os.path.commonpath(self._image_folders or [Path()])).parts

    def telling(self, path: Path) -> Path:
        """Its folders, less those that hold every image, whose names say nothing of it."""
        parts = self.folder_of(path).parts
        shared = parts[: len(self._wrapper)] == self._wrapper
        return _folder(parts[len(self._wrapper) * shared :])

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
                if not self.images or plain(path.stem) in self.by_stem or fits(start_of(path))
            ]
        return self._sniffed[fits]

    @cached_property
    def lists(self) -> dict[Path, SplitName]:
        """Files such as train.txt, with the split that each lists."""
        found = [path for path in self.with_suffix(".txt") if path.stem.lower() in SPLIT_WORDS]
        found = [path for path in found if path.stem not in self.by_stem]  # an image's labels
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
                if len(images) > 1:  # one name in several splits' folders
                    images = [i for i in images if split_in(self.telling(i)) in (split, None)]
                for image in images:
                    uses = {self.settings.use_of(s) for s in (split, listed.get(image, ""))}
                    if uses == {"train", "val"}:
                        twice.add(image.stem)
                    if self.settings.use_of(listed.get(image, "")) != "val":
                        listed[image] = split  # validation wins, so that it is never trained on
        if lost:
            self.notes.append(f"{len(lost)} entries of the lists name no image: {some(lost)}.")
        if twice:
            self.notes.append(in_both_splits(sorted(twice)))
        return listed

    @cached_property
    def by_stem(self) -> dict[str, list[Path]]:
        by_stem = defaultdict(list)
        for image in self.images:
            by_stem[plain(image.stem)].append(image)
        return dict(by_stem)

    def called(self, entry: str) -> list[Path]:
        """The images of this name, with or without a suffix, whose paths end most like it."""
        name = PurePosixPath(entry.strip("\"'").replace("\\", "/"))
        stem = name.stem if name.suffix.lower() in SUFFIXES else name.name
        images = self.by_stem.get(plain(stem)) or self.by_stem.get(plain(unquote(stem)), [])
        folders = name.parts[:-1]
        for start in range(len(folders)):
            if (ending := folders[start:]) in self._endings:  # it is there or nowhere
                return [i for i in images if i.parts[-1 - len(ending) : -1] == ending]
        return images

    @cached_property
    def _endings(self) -> set[tuple[str, ...]]:
        folders = ((self.root / folder).parts for folder in self._image_folders)
        return {parts[start:] for parts in folders for start in range(len(parts))}

    def locate(self, name: str, label: Path) -> Path | None:
        """The image that a label file names, perhaps by its path on another machine."""
        suffix = PurePosixPath(name).suffix.lower()
        return self.nearest(
            label, [i for i in self.called(name) if suffix in (i.suffix.lower(), "")]
        )

    def claim(self, image: Path, written: Path) -> Path:
        """`image` was found for `written`. Found for two, it stands in for one that is lost."""
        wanted = str(written)
        other = self._claims.setdefault(str(image), wanted)
        if other != wanted and os.path.normpath(other) != os.path.normpath(wanted):
            raise SageError(
                f"The labels name both {other} and {wanted}, but only {image} is there. "
                "Add the missing image, or correct its path in the labels."
            )
        return image

    def use_of(self, image: Path, unlisted: SplitName | None = None) -> str | None:
        """From the lists, or else from its folder's name. Without either, it is for training."""
        split = self.split_of(image) or unlisted
        return split and self.settings.use_of(split)

    def split_of(self, image: Path) -> SplitName | None:
        return self._listed.get(image) or self._by_folder(self.telling(image)) or self._unlisted

    def split_of_labels(self, file: Path) -> SplitName | None:
        """For a file that labels many images: by its name, or else by its folder's."""
        return split_in(file.name) or split_in(self.folder_of(file))

    def _by_folder(self, folder: Path) -> SplitName | None:
        if (part := split_part(folder)) not in self._checked:
            folders = (_folder(other.parts[len(self._wrapper) :]) for other in self._image_folders)
            check_split_name(self.root, folder, [f for f in folders if not holds_masks(f)])
            self._checked.add(part)
        return split_in(folder)

    def listed_use(self, image: Path) -> str | None:
        """As `use_of`, where folders are named for classes."""
        split = self._listed.get(image) or self._unlisted
        return split and self.settings.use_of(split)

    @cached_property
    def _unlisted(self) -> SplitName | None:
        return None if "train" in self._listed.values() else "train"

    def names_a_training_split(self) -> bool:
        """Otherwise its images are for training only for want of another use."""
        places = (*self._image_folders, *(path.name for path in self.with_suffix(".json")))
        return "train" in self.lists.values() or "train" in map(split_in, places)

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

    def nearest(self, label: Path, images: list[Path]) -> Path | None:
        """Of images with one name, the one whose folders are most like the label file's."""
        folder = self.telling(label)
        if split := split_in(folder):
            images = [i for i in images if split_in(self.telling(i)) in (split, None)]
        if len(images) < 2:
            return images[0] if images else None

        def likeness(image: Path) -> tuple[bool, bool, int]:
            other = self.telling(image)
            photo = other == folder or not holds_masks(other)
            return photo, split_in(other) == split, len({*other.parts} & {*folder.parts})

        best, second = sorted(images, key=likeness, reverse=True)[:2]
        if likeness(best) == likeness(second):
            raise SageError(f"{label} could belong to {best} or to {second}. Keep one of them.")
        return best

    def is_mask(self, image: Path) -> bool:
        """By its folder's name or, as Roboflow exports them, by lying beside its photo."""
        if holds_masks(self.telling(image)):
            return True
        stem = LABEL_ENDING.sub("", image.stem)
        twins = self.by_stem.get(plain(stem), ()) if stem != image.stem else ()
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


def plain(stem: str) -> str:
    """macOS writes an accent as a character of its own."""
    return unicodedata.normalize("NFC", stem)


@cache
def holds_masks(folder: Path) -> bool:
    """The last part of the path that says either decides."""
    names = (part.lower() for part in reversed(folder.parts))
    return next(
        (n not in PHOTO_FOLDERS for n in names if n in PHOTO_FOLDERS or _MASK_FOLDER.search(n)),
        False,
    )


@cache
def _folder(parts: tuple[str, ...]) -> Path:
    return Path(*parts)
