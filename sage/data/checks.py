"""Everything that can be wrong with images and labels, found before the first step."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sage.data.formats.coco_panoptic import read_segments
from sage.data.formats.label_maps import distinct
from sage.data.images import check_image
from sage.data.parallel import in_parallel
from sage.data.split import Dataset, Split
from sage.errors import SageError, some


def check_images(samples: Split) -> None:
    """Also fills in the sizes that the labels do not state."""

    def size_or_problem(index: int) -> tuple[int, int] | str:
        sample = samples.bare(index)
        try:
            size = check_image(sample.path, sample.size)
            if samples.objects.segments is not None:
                _check_segments(samples, index)
        except SageError as error:
            return str(error)
        return size

    found = in_parallel(size_or_problem, range(len(samples)))
    if problems := sorted({result for result in found if isinstance(result, str)}):
        listed = some(problems, "\n  ")
        raise SageError(
            f"{len(problems)} of {len(samples)} images cannot be used:\n  {listed}\n"
            "Replace these files, or remove them from the labels."
        )
    samples.sizes[:] = found


def _check_segments(samples: Split, index: int) -> None:
    sample = samples[index]
    assert sample.label_map and sample.objects is not None and sample.objects.segments is not None
    ids = read_segments(sample.label_map)
    if ids.shape[::-1] != sample.size:
        raise SageError(f"{sample.label_map} does not have its image's size, {sample.size}.")
    if unlisted := sorted(distinct(ids) - {0, *sample.objects.segments.tolist()}):
        raise SageError(f"{sample.label_map} has segments that its JSON lacks: {some(unlisted)}.")


def tidy_objects(dataset: Dataset, root: Path) -> None:
    """Mend the boxes that can be mended and drop those of no size, with a note on each kind."""
    samples, objects = dataset.samples, dataset.samples.objects
    if objects.crowd is None or objects.segments is not None or not len(objects):
        return  # label maps

    def note(marked: Any, what: str) -> None:
        if marked.any():
            rows = np.unique(samples.owners[marked])
            names = _names(samples, rows[:5]) + [""] * (len(rows) - 5)
            dataset.notes.append(f"{marked.sum()} {what}, in {some(names)}.")

    sizes = samples.sizes[samples.owners]
    corners = np.sort(objects.boxes.reshape(-1, 2, 2), 1)
    for use, rows in dataset.rows.items():
        if (own := np.isin(samples.owners, rows)).any():
            _check_units(corners[own, 1], sizes[own], f"the {use} split of {root}")
    note((objects.boxes[:, 2:] < objects.boxes[:, :2]).any(1), "boxes had their corners swapped")
    inside = corners.clip(0, sizes[:, None])
    empty, flat = ((c[:, 1] <= c[:, 0]).any(1) for c in (inside, corners))
    note(flat, "boxes of zero size were dropped")
    note(empty & ~flat, "boxes that lie outside their image were dropped")
    note(
        ~empty & (np.abs(inside - corners) > 1).any((1, 2)), "boxes were cut at their image's edge"
    )
    note(objects.crowd, "crowds are neither learned nor counted")
    objects.boxes = inside.reshape(-1, 4)

    # As one number a row, since sorting whole rows takes ten times as long.
    table = np.column_stack([samples.owners, objects.labels, objects.boxes])
    repeated = np.ones(len(table), bool)
    repeated[np.unique(table @ np.sqrt([2, 3, 5, 7, 11, 13]), return_index=True)[1]] = False
    note(repeated & ~empty, "objects have the class and box of another")
    dataset.samples = samples.keeping(np.logical_not(empty))


def _check_units(reach: np.ndarray, sizes: np.ndarray, place: str) -> None:
    """`reach` is each box's far corner."""
    if (reach <= 2).all() and sizes.min() > 8:
        problem = "all lie within two pixels, as boxes in fractions of the image do"
    elif len(reach) >= 5 and (reach > 1.1 * sizes).any(1).mean() > 0.3:
        problem = (
            "often run far past their images, as they do where images were resized, or where two "
            "corners are given for a width and a height"
        )
    else:
        return
    raise SageError(f"The boxes in {place} {problem}. Export them again, as their format defines.")


def _names(samples: Split, rows: Sequence[int] | np.ndarray) -> list[str]:
    return [samples.bare(row).path.name for row in rows]
