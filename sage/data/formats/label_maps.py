"""Semantic segmentation: index masks in paired folders, in lists, and as ADE20K ships them."""

import re
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image

from sage.data.formats.layout import LABEL_ENDING, DataSettings, Layout, into_splits
from sage.data.images import (
    SUFFIXES,
    find_images,
    in_threads,
    read_label_map,
    read_palette,
    upright_size,
)
from sage.data.sample import Classes, Dataset, Sample, Split
from sage.errors import SageError, some
from sage.files import read_lines

Pairs = list[tuple[str | None, Path, Path]]
"""Each image's use, the image, and its mask."""

MOST_CLASSES = 1000
_MASK_FOLDER = re.compile(
    r"annot|mask|(?<!un)label|segmentationclass|ground.?truth|(?<![a-z])(gt|ann|edge)(?![a-z])"
)
LOSSY = (".jpg", ".jpeg")
_GREY = 0x010101
_COLOUR = 1 << 24  # added to a colour, so that blue is not taken for the grey of the same number


def read_folder(root: Path, settings: DataSettings, classes: Classes | None) -> Dataset:
    layout = Layout(root, settings, lists="Segmentation")
    pairs = find_pairs(layout)
    masks = [mask for _, _, mask in pairs]
    if lossy := [mask.name for mask in masks if mask.suffix.lower() in LOSSY]:
        raise SageError(f"JPEG changes a mask's values: {some(lossy)}. Export the masks as PNG.")

    classes = classes or ade20k_classes(layout.files)
    if classes is None:
        classes = classes_in(masks, settings.ignore_index, _names(layout), root)
        if len(classes) < 2:
            raise SageError(
                f"The masks in {root} have one class only, which leaves nothing to learn."
            )
        layout.notes.append(describe(classes))
    elif settings.ignore_index not in (None, *classes.ignored):
        raise SageError(
            f"--ignore-index is {settings.ignore_index}, but these classes come with their own: "
            f"{some(classes.ignored) or 'none'}."
        )
    return Dataset(classes, splits_of(pairs, layout), layout.notes)


def find_pairs(layout: Layout) -> Pairs:
    return _listed_pairs(layout) or _paired_folders(layout)


def splits_of(pairs: Pairs, layout: Layout) -> dict[str, Split]:
    sizes = in_threads(upright_size, [mask for _, _, mask in pairs])
    return into_splits(
        (use, Sample(image, layout.sample_id(image), size, label_map=mask))
        for (use, image, mask), size in zip(pairs, sizes, strict=True)
    )


def is_mask(layout: Layout, image: Path) -> bool:
    return bool(_MASK_FOLDER.search(layout.folder_of(image).as_posix().lower()))


def read_values(path: Path) -> np.ndarray:
    """As `read_label_map`, but a grey that was saved as RGB is its level."""
    values = read_label_map(path)
    if values.dtype == np.int32:
        return np.where(values % _GREY == 0, values // _GREY, values + _COLOUR)
    return values


def positions(values: np.ndarray, classes: Classes, path: Path) -> np.ndarray:
    """Each value's position in the class list, or -1 where it is ignored."""
    keys = np.array([*classes.ids, *classes.ignored])
    places = np.array([*range(len(classes)), *[-1] * len(classes.ignored)], np.int32)
    found = look_up(values, keys, places, missing=-2)
    if found.min() == -2:
        raise SageError(
            f"{path} has the values {some(np.unique(values[found == -2]).tolist())}, which are "
            f"neither classes ({some(classes.ids)}) nor ignored."
        )
    return found


def look_up(values: np.ndarray, keys: np.ndarray, results: np.ndarray, missing: int) -> np.ndarray:
    """For each of `values`, the result that goes with its key, as int32."""
    if values.dtype == np.uint8:
        return look_up(np.arange(256), keys, results, missing)[values]
    if not len(keys):
        return np.full(values.shape, missing, np.int32)
    order = np.argsort(keys)
    rows = order.take(np.searchsorted(keys[order], values), mode="clip")
    return np.where(keys[rows] == values, results[rows], missing).astype(np.int32)


def classes_in(masks: list[Path], ignore: int | None, names: dict[int, str], root: Path) -> Classes:
    """Every value that the masks use."""
    by_file = in_threads(_distinct_values, masks)
    _check_palettes(masks, by_file)
    found = set().union(*by_file)
    coloured = max(found) >= _COLOUR
    # Among colours 255 is white, and in a mask of 0 and 255 it is the object.
    ignored = (ignore,) if ignore is not None else () if coloured or found <= {0, 255} else (255,)
    if ignore is None and found == {0, 1, 255} and not any({1, 255} <= {*v} for v in by_file):
        raise SageError(
            f"Some masks in {root} mark objects with 1 and others with 255. Save them alike or, "
            "if 255 means unknown, give --ignore-index 255."
        )
    ids = sorted(found - {*ignored})
    if len(ids) > MOST_CLASSES or (len(ids) > 200 and not names and ids[-1] < 256 and 255 in found):
        raise SageError(
            f"The masks in {root} have {len(found)} different values, as soft edges or resizing "
            "leave. Export them with one value a class or, if these are classes, add a classes.txt."
        )
    if not ids:
        raise SageError(f"Every pixel of the masks in {root} is ignored.")
    spell = (
        (lambda key: f"#{_as_colour(key):06x}")
        if coloured
        else lambda key: names.get(key, str(key))
    )
    return Classes(tuple(map(spell, ids)), tuple(ids), ignored)


def describe(classes: Classes) -> str:
    return (
        f"The masks' classes are {some(classes.names, limit=20)}; "
        f"ignored values: {some(classes.ignored) or 'none'} (see --ignore-index)."
    )


def _check_palettes(masks: list[Path], by_file: list[dict[int, tuple]]) -> None:
    first: dict[int, tuple[tuple, Path]] = {}
    for path, values in zip(masks, by_file, strict=True):
        for value, colour in values.items():
            if colour and (seen := first.setdefault(value, (colour, path)))[0] != colour:
                raise SageError(
                    f"{seen[1]} and {path} give index {value} different colours, so it is unclear "
                    "which is the class. Save the masks as RGB, or with one palette."
                )


def _as_colour(key: int) -> int:
    return key - _COLOUR if key >= _COLOUR else key * _GREY


def values_in(masks: list[Path]) -> set[int]:
    return set().union(*in_threads(_distinct_values, masks))


def to_image(ids: np.ndarray, positions: np.ndarray) -> Image.Image:
    """The inverse of `read_values` and `positions`."""
    if ids.max() < 65536:
        return Image.fromarray(ids.astype(np.uint8 if ids.max() < 256 else np.uint16)[positions])
    colours = np.array([_as_colour(key) for key in ids])
    return Image.fromarray(
        np.stack([colours >> 16, colours >> 8, colours], -1).astype(np.uint8)[positions]
    )


def paired_results(truth: Path, predictions: Path, lossy: bool = False) -> list[tuple[Path, Path]]:
    """Each mask of one folder, with the mask of the same name in the other."""
    by_name: list[dict[str, Path]] = []
    for folder in (truth, predictions):
        images = find_images(folder)
        # Beside PNGs, JPEGs are photos or drawings.
        masks = [path for path in images if path.suffix.lower() not in LOSSY] or images * lossy
        by_name.append({LABEL_ENDING.sub("", path.stem): path for path in masks})
        if not masks or len(by_name[-1]) < len(masks):
            raise SageError(f"{folder} is not a folder of PNG masks, each with its own name.")
    labels, guesses = by_name
    if lost := [path.name for name, path in labels.items() if name not in guesses]:
        raise SageError(f"{predictions} has no prediction for {len(lost)} masks: {some(lost)}.")
    return [(path, guesses[name]) for name, path in labels.items()]


def _distinct_values(path: Path) -> dict[int, tuple]:
    """Each with its palette colour, if it has one."""
    values = read_values(path).ravel()
    # Masks are long runs of one value, so only the ends of runs need sorting.
    distinct = {int(values[0]), *np.unique(values[1:][values[1:] != values[:-1]]).tolist()}
    palette = read_palette(path)
    return {value: tuple(palette[3 * value : 3 * value + 3]) for value in distinct}


def _listed_pairs(layout: Layout) -> Pairs:
    """From lists with an image and its mask on each line."""
    pairs = []
    for path, split in layout.lists.items() if layout.settings.labels is None else ():
        for line in read_lines(path) if (use := layout.settings.use_of(split)) else ():
            entries = re.split(r"(?<=\.\w{3})[\s,]+|(?<=\.\w{4})[\s,]+", line)
            if len(entries) == 2 and all(Path(e).suffix.lower() in SUFFIXES for e in entries):
                image, mask = (_find_listed(entry, path, layout.root) for entry in entries)
                pairs.append((use, image, mask))
            elif pairs:
                raise SageError(f"{path} has a line that is not an image and its mask: {line!r}.")
    return pairs  # type: ignore[return-value]


def _find_listed(entry: str, source: Path, root: Path) -> Path:
    """Lists often hold paths from their author's machine, of which only the end still holds."""
    parts = PurePosixPath(entry.replace("\\", "/").lstrip("/")).parts
    for start in range(max(len(parts) - 1, 1)):
        for folder in (source.parent, root):
            if (path := folder.joinpath(*parts[start:])).is_file():
                return path
    raise SageError(f"{source} lists {entry}, which does not exist.")


def _paired_folders(layout: Layout) -> Pairs:
    named = layout.settings.chosen(layout.root, layout.images) if layout.settings.labels else []
    marked = {i for i in layout.images if is_mask(layout, i)}
    masks = named or sorted(marked)
    others = {*masks, *marked}
    photos = [i for i in layout.images if i not in others and "SegmentationObject" not in i.parts]
    if not masks or not photos:
        raise SageError(
            f"No masks beside images were found in {layout.root}. Expected, for example, "
            "images/train/1.jpg and masks/train/1.png. Name the masks' folder with --labels."
        )
    return [(layout.use_of(image), image, mask) for image, mask in layout.pair(masks, photos)]


def _names(layout: Layout) -> dict[int, str]:
    """Line n of classes.txt names the value n, counting from 0."""
    path = layout.root / "classes.txt"
    return dict(enumerate(read_lines(path))) if path.exists() else {}


def ade20k_classes(files: Iterable[Path]) -> Classes | None:
    path = next((p for p in files if p.name == "objectInfo150.txt" and p.exists()), None)
    if path is None:
        return None
    rows = [line.split(None, 4) for line in read_lines(path)[1:]]
    return Classes(tuple(row[-1] for row in rows), tuple(range(1, len(rows) + 1)), ignored=(0,))
