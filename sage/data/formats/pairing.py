"""Which image each label file belongs to, in the formats that have a file an image."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from functools import cache
from pathlib import Path

from sage.data.formats.layout import LABEL_ENDING, Layout, holds_masks, plain
from sage.data.split_names import SPLIT_WORDS
from sage.errors import SageError, some

# What DOTA and COD10K ship beside the labels that are usually meant.
_SECOND_CHOICE = re.compile("task2|hbb|reclabel|edge|instance|visuali")


def match(
    layout: Layout,
    labels: Sequence[Path],
    images: Sequence[Path] | None = None,
    stated: Callable[[Path], str] = lambda label: "",
) -> dict[Path, Path]:
    """Each labelled image's label file: by name or, failing that, by what the file states."""
    allowed = set(layout.images if images is None else images)

    def namesakes(label: Path) -> list[Path]:
        stems = label.stem, LABEL_ENDING.sub("", label.stem), label.stem.rpartition(".")[0]
        found = ([i for i in layout.by_stem.get(plain(s), ()) if i in allowed] for s in stems)
        return next(filter(None, found), [])

    candidates = {label: namesakes(label) for label in labels}
    # A name such as cam1 that label folders share with photo folders must agree.
    folders = {layout.telling(image) for found in candidates.values() for image in found}
    places = {part for folder in folders if not holds_masks(folder) for part in folder.parts}

    def image_of(label: Path) -> Path | None:
        if not candidates[label]:
            return layout.locate(name, label) if (name := stated(label)) else None
        own = places.intersection(layout.telling(label).parts)
        return layout.nearest(label, [i for i in candidates[label] if own <= {*i.parts}])

    return one_labelling(layout, labels, image_of)


def unmatched(layout: Layout, matched: Collection[Path]) -> list[Path]:
    """The images without labels that lie beside some with them."""
    folders = set(map(layout.folder_of, matched))
    return [i for i in layout.images if i not in matched and layout.folder_of(i) in folders]


def in_use(
    layout: Layout, matched: dict[Path, Path], others: Sequence[Path]
) -> list[tuple[str, Path, Path]]:
    """The use, image and label file of each that is needed. Notes say what is left out."""
    left_out = {
        "have no label file": [i.name for i in others if i not in matched and layout.use_of(i)],
        "are in no split's list": [i.name for i in matched if layout.split_of(i) is None],
    }
    for reason, names in left_out.items():
        if names:
            layout.notes.append(f"{len(names)} images {reason} and are left out: {some(names)}.")
    return [
        (use, image, label) for image, label in matched.items() if (use := layout.use_of(image))
    ]


def one_labelling(
    layout: Layout, labels: Sequence[Path], subject: Callable[[Path], Path | None]
) -> dict[Path, Path]:
    """Each subject's label file. Of two folders that label the same one, the first is read."""
    sets = defaultdict(list)
    for path in labels:
        sets[_without_split(layout.folder_of(path))].append(path)
    chosen: dict[Path, Path] = {}
    for key in sorted(sets, key=lambda key: bool(_SECOND_CHOICE.search("".join(key)))):
        subjects = {label: subject(label) for label in sets[key]}
        if rival := next((chosen[s] for s in subjects.values() if s in chosen), None):
            layout.note_rivals(layout.folder_of(rival), layout.folder_of(sets[key][0]))
            continue
        lost = [p for p, found in subjects.items() if not found and layout.use_of(p, "train")]
        if lost := [path.relative_to(layout.root) for path in lost]:
            raise SageError(
                f"{len(lost)} label files in {layout.root} have no image: {some(lost)}. "
                "Add the images, under the same names but for the suffix, or remove these files."
            )
        for label, found in subjects.items():
            if found and (other := chosen.setdefault(found, label)) != label:
                raise SageError(f"{other} and {label} label the same image. Keep one of them.")
    return chosen


@cache
def _without_split(folder: Path) -> tuple[str, ...]:
    return tuple(
        w for w in re.findall(r"[^\W\d_]+|\d+", str(folder).lower()) if w not in SPLIT_WORDS
    )
