"""Semantic segmentation's masks: what their values mean."""

import csv
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from sage.data.formats import mask_folders
from sage.data.formats.layout import LABEL_ENDING, Layout
from sage.data.formats.mask_folders import Pairs
from sage.data.formats.names import agreed_names, numbered
from sage.data.formats.shapes import class_name, fields, is_number, number, reading
from sage.data.images import find_images, read_label_map, read_palette
from sage.data.parallel import in_parallel
from sage.data.sample import Classes, Objects, Sample
from sage.data.split import Dataset, Split
from sage.errors import SageError, some
from sage.files import read_lines

MOST_CLASSES = 1000
LOSSY = (".jpg", ".jpeg")
_GREY = 0x010101
_COLOUR = 1 << 24  # added to a colour, so that blue is not taken for the grey of the same number
_VISIBLE_STEP = 25


class Survey(NamedTuple):
    """What a mask holds."""

    size: tuple[int, int]
    values: dict[int, tuple]  # each with its palette colour, if it has one
    solid: set[int]  # those that fill a square of four pixels somewhere


def read(layout: Layout, files: list[Path], classes: Classes | None) -> Dataset:
    pairs = mask_folders.find_pairs(layout, files)
    classes = classes or ade20k_classes(layout.named("objectinfo150.txt"))
    return read_pairs(layout, pairs, classes, _names(layout))


def read_pairs(
    layout: Layout,
    pairs: Pairs,
    classes: Classes | None,
    names: Mapping[int, str],
    ignored: tuple[int, ...] = (),
) -> Dataset:
    """`names` and `ignored` say what is known of the values, where there are no `classes`."""
    masks, ignore = [mask for _, _, mask in pairs], layout.settings.ignore_index
    if lossy := [mask.name for mask in masks if mask.suffix.lower() in LOSSY]:
        raise SageError(f"JPEG changes a mask's values: {some(lossy)}. Export the masks as PNG.")
    surveys = in_parallel(survey, masks)
    if classes is None:
        classes = classes_in(masks, surveys, ignore, layout.root, names, ignored)
        if len(classes) < 2:
            raise SageError(
                f"The masks in {layout.root} have one class only, which leaves nothing to learn."
            )
        layout.notes += [describe(classes)] if classes.ignored and ignore is None else []
    elif other := [
        k
        for k, n in zip(classes.ids, classes.names, strict=True)
        if n in names.values() and names.get(k, n) != n
    ]:
        raise SageError(f"{layout.root} gives the values {some(other)} other names than the model.")
    elif ignore not in (None, *classes.ignored):
        raise SageError(
            f"--ignore-index is {ignore}, but these classes come with their own: "
            f"{some(classes.ignored) or 'none'}."
        )
    _check_values(masks, surveys, classes.ids, classes.ignored)
    places = {key: place for place, key in enumerate(classes.ids)}
    shown = [[places[value] for value in values if value in places] for _, values, _ in surveys]
    return to_dataset(layout, pairs, classes, [found.size for found in surveys], shown)


def to_dataset(
    layout: Layout, pairs: Pairs, classes: Classes, sizes: Sequence, shown: Sequence[list[int]]
) -> Dataset:
    """`shown` has the positions of each mask's classes."""
    samples = [
        Sample(image, layout.sample_id(image), size, label_map=mask)
        for (_, image, mask), size in zip(pairs, sizes, strict=True)
    ]
    owners = np.repeat(np.arange(len(pairs)), [len(labels) for labels in shown])
    boxes = np.pad(np.array(sizes, float).reshape(-1, 2)[owners], ((0, 0), (2, 0)))
    objects = Objects(boxes, np.array([label for labels in shown for label in labels], np.int64))
    return Dataset.of(classes, Split.pack(samples, objects, owners), [use for use, _, _ in pairs])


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


def classes_in(
    masks: list[Path],
    surveys: list[Survey],
    ignore: int | None,
    root: Path,
    names: Mapping[int, str] | None = None,
    ignored: tuple[int, ...] = (),
) -> Classes:
    """Every value that the masks use."""
    by_file = [mask.values for mask in surveys]
    _check_palettes(masks, by_file)
    found = set().union(*by_file)
    names = _named_values(found, by_file, names or {}, ignore)
    if ignore is None and not ignored and not found <= names.keys():
        _check_clarity(surveys, found, root)
    ignored = (*ignored, *(_usually_ignored(found, names) if ignore is None else (ignore,)))
    ids = sorted(found - {*ignored})
    if len(ids) > MOST_CLASSES or (len(ids) > 200 and not names and ids[-1] < 256 and 255 in found):
        raise SageError(
            f"The masks in {root} have {len(found)} different values, as soft edges or resizing "
            "leave. Export them with one value a class or, if these are classes, add a classes.txt."
        )
    if not ids:
        raise SageError(f"Every pixel of the masks in {root} is ignored.")
    if names:
        _check_values(masks, surveys, sorted(names), ignored)
    return Classes(tuple(names.get(key) or _spelt(key, found) for key in ids), tuple(ids), ignored)


def _spelt(key: int, found: set[int]) -> str:
    return f"#{_as_colour(key):06x}" if max(found) >= _COLOUR else str(key)


def _check_clarity(surveys: list[Survey], found: set[int], root: Path) -> None:
    """Stray values would make indices of a mask of 0 and 255, and so have its objects ignored."""
    greys = found - {0, 255, 65535}
    thin = sorted(greys.difference(*(mask.solid for mask in surveys)))
    if 2 * len(thin) > len(greys) and max(found) > len(found):
        values = some([_spelt(key, found) for key in thin[:6]] + thin[6:])
        raise SageError(
            f"The masks in {root} have the values {values} in specks and thin lines only, as "
            "soft edges or resizing leave. Export them with one value a class, or use the 'pdfnet' "
            "recipe. If they are classes, name every value in a classes.txt or give --ignore-index."
        )
    with_one = [1 in mask.values for mask in surveys if 255 in mask.values]
    if found == {0, 1, 255} and 2 * sum(with_one) < len(with_one):
        raise SageError(
            f"Some masks in {root} mark objects with 1 and others with 255. Save them alike or, "
            "if 255 means unknown, give --ignore-index 255."
        )


def _usually_ignored(found: set[int], names: Mapping[int, str]) -> tuple[int, ...]:
    """White is "unknown" beside indices. Beside colours, or greys chosen to be told apart by
    eye, as in a mask of 0 and 255, it is a class."""
    white = 255 if max(found) <= 255 else 65535
    others = sorted(found - {white})
    by_eye = all(b - a >= _VISIBLE_STEP for a, b in pairwise([0, *filter(None, others)]))
    return () if by_eye or max(found) >= _COLOUR or white in names else (white,)


def _named_values(
    found: set[int], by_file: list[dict], names: Mapping[int, str], ignore: int | None
) -> Mapping[int, str]:
    """`names` are keyed by line or by colour, and masks may hold either, or spread-out greys."""
    if max(names, default=0) >= _COLOUR:
        colours = {v: c for values in by_file for v, c in values.items() if len(c) == 3}
        keys = {v: _colour_key(*colours[v]) if v in colours else v for v in found}
        return {value: names[key] for value, key in keys.items() if key in names}
    values = sorted(found - {ignore})
    if len(values) == len(names) and max(found) < _COLOUR and not _usually_ignored(found, {}):
        return dict(zip(values, names.values(), strict=True))
    return {} if max(found) >= _COLOUR else names


def _check_values(masks: list[Path], surveys: list[Survey], ids: Sequence, ignored: tuple) -> None:
    known = {*ids, *ignored}
    strange = {p: values.keys() - known for p, (_, values, _) in zip(masks, surveys, strict=True)}
    if paths := [path for path, values in strange.items() if values]:
        raise SageError(
            f"{len(paths)} masks have the values {some(sorted(set().union(*strange.values())))}, "
            f"which are neither classes ({some(ids)}) nor ignored: {some(paths)}. "
            "Add them to the list of classes, correct the masks, or give --ignore-index."
        )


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


def survey(path: Path) -> Survey:
    values, palette = read_values(path), read_palette(path)
    colours = {value: tuple(palette[3 * value : 3 * value + 3]) for value in distinct(values)}
    alike = values[:, 1:] == values[:, :-1]
    squares = alike[1:] & alike[:-1] & (values[1:, 1:] == values[:-1, 1:])
    solid = distinct(values[1:, 1:][squares]) if min(values.shape) > 1 else {*colours}
    return Survey((values.shape[1], values.shape[0]), colours, solid)


def distinct(values: np.ndarray) -> set[int]:
    """Masks are long runs of one value, so only the ends of runs need sorting."""
    flat = values.ravel()
    return {*flat[:1].tolist(), *np.unique(flat[1:][flat[1:] != flat[:-1]]).tolist()}


def _colour_key(red: int, green: int, blue: int) -> int:
    return red if red == green == blue else _COLOUR + (red << 16 | green << 8 | blue)


def _names(layout: Layout) -> dict[int, str]:
    """From CVAT's labelmap.txt, Roboflow's _classes.csv, or a list whose line n names n."""
    for name in ("labelmap.txt", "_classes.csv", "classes.txt", "class_names.txt"):
        if lines := agreed_names(paths := layout.named(name)):
            with reading(paths[0]):
                return (
                    _table(lines) if name.endswith(".csv") else _coloured(lines) or numbered(lines)
                )
    return {}


def _coloured(lines: list[str]) -> dict[int, str]:
    """Lines such as cat:250,50,83::"""
    rows = (line.strip('"').split(":") for line in lines if line.count(":") >= 3)
    return {
        _colour_key(*(int(number(v)) for v in fields(rgb, 3))): class_name(name)
        for name, rgb, *_ in rows
    }


def _table(lines: list[str]) -> dict[int, str]:
    """The rows that start with a value and its name."""
    gap = max(",;\t", key=lines[-1].count)
    rows = (row for row in csv.reader(lines, delimiter=gap, skipinitialspace=True) if len(row) > 1)
    names = {int(number(row[0])): class_name(row[1]) for row in rows if is_number(row[0].strip())}
    if not names:
        raise ValueError("no row is a pixel value and a class")
    return names


def ade20k_classes(files: Iterable[Path]) -> Classes | None:
    path = next((path for path in files if path.exists()), None)
    if path is None:
        return None
    rows = [line.split(None, 4) for line in read_lines(path)[1:]]
    return Classes(tuple(row[-1] for row in rows), tuple(range(1, len(rows) + 1)), ignored=(0,))
