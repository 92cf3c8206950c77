"""Which mask belongs to which image: in paired folders, or by lists of both."""

import re
from pathlib import Path, PurePosixPath

from sage.data.formats import pairing
from sage.data.formats.layout import LABEL_ENDING, Layout
from sage.data.images import SUFFIXES
from sage.errors import SageError
from sage.files import read_lines

Pairs = list[tuple[str, Path, Path]]
"""Each image's use, the image, and its mask."""


def label_files(layout: Layout) -> list[Path]:
    """The lists, or the masks: those that --labels names, or those named as masks are."""
    if layout.settings.labels is not None:
        masks = layout.settings.chosen(layout.root, layout.images)
    elif folders := {p.parent for p in layout.lists if any(map(_two_images, read_lines(p)[:9]))}:
        return [path for path in layout.lists if path.parent in folders]
    else:
        masks = [image for image in layout.images if layout.is_mask(image)]
    photos = {*layout.images} - {*masks}
    names = {photo.stem for photo in photos}
    stems = (stem for mask in masks for stem in (mask.stem, LABEL_ENDING.sub("", mask.stem)))
    # Otherwise they are photos too, of a class such as "with_mask".
    suffixes = [{path.suffix.lower() for path in paths} for paths in (masks, photos)]
    unlike = suffixes[0] == {".png"} and suffixes[1] and ".png" not in suffixes[1]
    return masks if unlike or any(stem in names for stem in stems) else []


def find_pairs(layout: Layout, files: list[Path]) -> Pairs:
    if files[0] in layout.lists:
        return _listed_pairs(layout, files)
    layout.preferred_lists, masks = "Segmentation", set(files)
    photos = [image for image in layout.images if image not in masks and not layout.is_mask(image)]
    return pairing.in_use(layout, pairing.match(layout, files, photos), photos)


def _two_images(line: str) -> list[str]:
    entries = re.split(r"(?<=\.\w{3})[\s,;]+|(?<=\.\w{4})[\s,;]+", line.replace('"', ""))
    named = [entry for entry in entries if Path(entry).suffix.lower() in SUFFIXES]
    return named if len(named) == 2 else []


def _listed_pairs(layout: Layout, lists: list[Path]) -> Pairs:
    pairs = []
    for path in lists:
        use = layout.settings.use_of(layout.lists[path])
        for count, line in enumerate(read_lines(path) if use else ()):
            if use and (entries := _two_images(line)):
                image, mask = (_find_listed(entry, path, layout.root) for entry in entries)
                pairs.append((use, image, mask))
            elif count or "." in line:  # the first may be a header
                raise SageError(f"{path} has a line that is not an image and its mask: {line!r}.")
    return pairs


def _find_listed(entry: str, source: Path, root: Path) -> Path:
    """Lists often hold paths from their author's machine, of which only the end still holds."""
    parts = PurePosixPath(entry.replace("\\", "/").lstrip("/")).parts
    for start in range(max(len(parts) - 1, 1)):
        for folder in (source.parent, root):
            if (path := folder.joinpath(*parts[start:])).is_file():
                return path
    raise SageError(f"{source} lists {entry}, which does not exist.")
