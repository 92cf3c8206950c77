"""Masks as polygons and as COCO's run-length encoding."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise, permutations
from typing import Any

import cv2
import numpy as np
from pycocotools import mask as coco_mask
from ultrafast_pycocotools import mask as fast_mask

from sage.data.sample import Mask, Sample


def encode(columns: np.ndarray) -> list[dict[str, Any]]:
    """Run-length encode [N, W, H] bool masks: transposed, because COCO runs go down columns."""
    return [_as_text(rle) for rle in coco_mask.encode(columns.view(np.uint8).T)]


def to_rle(mask: Mask, size: tuple[int, int]) -> dict[str, Any]:
    """`size` is the image's (width, height)."""
    if isinstance(mask, dict):
        return mask
    parts = coco_mask.frPyObjects([np.ravel(polygon) for polygon in mask], size[1], size[0])
    return _as_text(coco_mask.merge(parts))


def from_runs(runs: list[int], size: tuple[int, int]) -> dict[str, Any]:
    rle = {"counts": runs, "size": [size[1], size[0]]}
    return _as_text(coco_mask.frPyObjects(rle, size[1], size[0]))


def decode(mask: Mask, size: tuple[int, int]) -> np.ndarray:
    """[H, W] uint8, 1 inside the mask."""
    return fast_mask.decode(to_rle(mask, size))


def from_window(window: np.ndarray, left: int, top: int, size: tuple[int, int]) -> dict[str, Any]:
    """The encoding of an [h, w] bool patch at (left, top) of an image, without making the image."""
    width, height = size
    inside = window[max(-top, 0) : max(height - top, 0), max(-left, 0) : max(width - left, 0)]
    changes = np.diff(inside.T, prepend=False, append=False)
    columns, rows = np.divmod(np.flatnonzero(changes), changes.shape[1] or 1)
    edges = (columns + max(left, 0)) * height + rows + max(top, 0)
    return from_edges(np.zeros_like(edges), edges, 1, size)[0]


def from_edges(
    owners: np.ndarray, edges: np.ndarray, count: int, size: tuple[int, int]
) -> list[dict[str, Any]]:
    """`count` masks, from the places, counted down the columns, at which each begins and ends.

    `owners` has each edge's mask. Edges are sorted by mask, and then by place.
    """
    pixels = size[0] * size[1]
    places = (owners * (pixels + 1) + edges)[edges < pixels]  # the masks, laid end to end
    # An edge that comes twice is a run going on from the foot of one column into the next.
    twice = np.flatnonzero(places[1:] == places[:-1])
    places, ends = np.delete(places, [twice, twice + 1]), np.arange(1, count + 1) * (pixels + 1) - 1
    before = places.searchsorted(ends)
    runs = np.diff(np.insert(places, before, ends), prepend=-1)
    firsts = np.append(0, before[:-1]) + np.arange(count)
    runs[firsts] -= 1
    return [{"size": [size[1], size[0]], "counts": text} for text in _run_texts(runs, firsts)]


def union(parts: Sequence[Mask], size: tuple[int, int]) -> dict[str, Any]:
    return _as_text(coco_mask.merge([to_rle(part, size) for part in parts]))


def from_polygons(
    parts: list[list[float]], size: Any, repairs: Counter[str], area: float | None = None
) -> Any:
    """A mask from flat lists of x and y, or None.

    A polygon inside another is a hole in it, unless the stated `area` counts it as filled.
    """
    if any(len(part) % 2 for part in parts):
        raise ValueError("a polygon has an odd number of coordinates")
    kept = [part for part in parts if len(part) >= 6]
    if len(kept) < len(parts):
        repairs["polygons with fewer than three points were dropped"] += sum(
            map(bool, parts)
        ) - len(kept)
    if len(kept) < 2 or not any(depths := _depths(kept)):
        return kept or None
    bitmap = np.zeros(size[::-1], bool)
    for depth, part in sorted(zip(depths, kept, strict=True)):
        bitmap[decode([np.array(part)], size) > 0] = depth % 2 == 0
    if area is not None and area >= (bitmap.sum() + decode(kept, size).sum()) / 2:  # type: ignore[arg-type]
        return kept
    repairs["polygons inside another of their object were taken as holes"] += sum(depths)
    return from_window(bitmap, 0, 0, size)


def _depths(parts: list[list[float]]) -> list[int]:
    """For each polygon, how many of the others enclose it."""
    boxes, depths = [box_around(part) for part in parts], [0] * len(parts)
    for (inner, a), (outer, b) in permutations(enumerate(boxes), 2):
        if a[0] > b[0] and a[1] > b[1] and a[2] < b[2] and a[3] < b[3]:
            outline, points = np.float32(parts[outer]).reshape(-1, 2), parts[inner]  # type: ignore[arg-type]
            corners = zip(points[::2], points[1::2], strict=True)
            depths[inner] += all(cv2.pointPolygonTest(outline, c, False) >= 0 for c in corners)
    return depths


def box_around(points: Sequence[float]) -> tuple[float, float, float, float]:
    """xyxy, from a flat list of x and y."""
    xs, ys = points[::2], points[1::2]
    return min(xs), min(ys), max(xs), max(ys)


def outline(mask: Mask, size: tuple[int, int]) -> np.ndarray:
    """[points, 2] whose hull holds the mask."""
    if not isinstance(mask, dict):
        return np.concatenate(mask)
    pixels = cv2.convexHull(cv2.findNonZero(np.ascontiguousarray(decode(mask, size))))
    return (pixels + np.array([[0, 0], [0, 1], [1, 0], [1, 1]])).reshape(-1, 2)


def paint(sample: Sample, background: int) -> np.ndarray:
    """[H, W] of the labels of a sample's objects, and -1 on crowds. Small ones lie on top."""
    objects, size = sample.objects, sample.size
    assert objects is not None and objects.masks is not None and size is not None
    values = np.full(size[::-1], background, np.int32)
    labels = (
        objects.labels if objects.crowd is None else np.where(objects.crowd, -1, objects.labels)
    )
    for row in np.argsort(-(objects.boxes[:, 2:] - objects.boxes[:, :2]).prod(1), kind="stable"):
        values[decode(objects.masks[row], size) > 0] = labels[row]
    return values


def to_window(mask: Mask, size: tuple[int, int]) -> tuple[np.ndarray, int, int]:
    """The inverse of `from_window`: the least [h, w] bool patch, and its left and top."""
    runs, height = run_lengths(to_rle(mask, size)["counts"]), size[1]
    if runs is None or not runs[1::2].any():
        return np.zeros((0, 0), bool), 0, 0
    runs = runs[: len(runs) // 2 * 2]
    left, runs[0] = divmod(runs[0], height)
    inside = np.repeat(np.arange(len(runs) + 1) % 2 == 1, [*runs, -runs.sum() % height])
    columns = inside.reshape(-1, height)
    top, bottom = np.flatnonzero(columns.any(0))[[0, -1]]
    return columns[:, top : bottom + 1].T, int(left), int(top)


def run_total(counts: str) -> int:
    """How many pixels a compressed encoding covers; -1 if it is malformed."""
    return -1 if (runs := run_lengths(counts)) is None else int(runs.sum())


def run_lengths(counts: str) -> np.ndarray | None:
    digits = np.frombuffer(counts.encode(), np.uint8).astype(np.int64) - 48
    last = digits & 32 == 0  # five bits a character; the sixth says that more follow
    if not len(digits) or not last[-1] or digits.min() < 0 or digits.max() > 63:
        return None
    starts = np.flatnonzero(np.r_[True, last[:-1]])
    places = np.arange(len(digits)) - np.repeat(starts, np.diff(starts, append=len(digits)))
    bits = (digits & 31) - 32 * (last & (digits & 16 > 0))
    runs = np.add.reduceat(bits << 5 * places, starts)
    runs[1::2], runs[2::2] = runs[1::2].cumsum(), runs[2::2].cumsum()  # stored as differences
    return runs if runs.min() >= 0 else None


def _run_texts(runs: np.ndarray, firsts: np.ndarray) -> list[str]:
    """The inverse of `run_lengths`, for the masks whose runs begin at `firsts`. COCO's own
    function takes one mask at a time, which would cost as much as a GPU's forward pass."""
    numbers = np.arange(len(runs)) - np.repeat(firsts, np.diff(firsts, append=len(runs)))
    values = runs - np.roll(runs, 2) * (numbers > 2)
    lengths = 1 + (16 << 5 * np.arange(8)).searchsorted(np.maximum(values, ~values), "right")
    starts = lengths.cumsum() - lengths
    digits = np.empty(lengths.sum(), np.uint8)
    bounds = [*starts[firsts].tolist(), len(digits)]
    while len(values):
        more = lengths > 1
        digits[starts] = (values & 31) + 32 * more + 48
        values, lengths, starts = values[more] >> 5, lengths[more] - 1, starts[more] + 1
    text = digits.tobytes().decode()
    return [text[start:stop] for start, stop in pairwise(bounds)]


def box_and_area(mask: Mask, size: tuple[int, int]) -> tuple[list[float], float]:
    """The xywh box around a mask, and its pixel count."""
    rle = to_rle(mask, size)
    return coco_mask.toBbox(rle).tolist(), float(coco_mask.area(rle))


def _as_text(rle: Any) -> dict[str, Any]:
    return {"size": list(rle["size"]), "counts": rle["counts"].decode()}
