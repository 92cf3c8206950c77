"""One prediction for a large image, from those for its tiles."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import cv2
import numpy as np

from sage.data import masks
from sage.data.sample import Objects, mask_column
from sage.data.tiles import Tile

SAME_OBJECT = 0.5
"""The IoU of two tiles' objects, within the part that both tiles show."""
SAME_LONG_OBJECT = 0.02
"""The same for two that both cross all of that part. The box of a slanting piece says little."""
COVERED = 0.6
MARGIN = 0.015
"""As a share of a tile: an object this near to an edge inside the image may be cut by it."""


def merge_maps(parts: Iterable[tuple[Tile, np.ndarray]], size: tuple[int, int]) -> np.ndarray:
    """Each pixel comes from the tile in which it lies deepest."""
    merged = None
    for tile, values in parts:
        merged = np.empty(size[::-1], values.dtype) if merged is None else merged
        (left, top, right, bottom), (x, y) = tile.owned, tile.box[:2]
        merged[top:bottom, left:right] = values[top - y : bottom - y, left - x : right - x]
    assert merged is not None
    return merged


def merge_objects(parts: Iterable[tuple[Tile, Objects]], size: tuple[int, int]) -> Objects:
    """Each object once: as a tile that shows it whole found it, or else joined from its pieces."""
    tiles, moved = zip(*((tile, _moved(found, tile, size)) for tile, found in parts), strict=True)
    frames, owned = np.array([(tile.box, tile.owned) for tile in tiles]).swapaxes(0, 1)
    sources = np.repeat(np.arange(len(tiles)), [len(found) for found in moved])
    objects = Objects.joined(moved)
    scores = objects.scores
    assert scores is not None
    whole = _inside(objects.boxes, frames[sources], size)
    merged, cut = [objects[:0]], []
    for rows in _groups(objects, sources, frames):
        if not _centred_in(objects.boxes[rows], owned[sources[rows]]):
            continue  # a tile that sees more around it has found nothing of the kind
        best = max(rows, key=lambda row: (whole[row], scores[row]))
        around = masks.box_around(objects.boxes[rows].ravel().tolist())
        if whole[best] and _areas(objects.boxes[best]) > COVERED * _areas(np.array(around)):
            merged.append(objects[[best]])
        elif len(rows) > 1 or not _inside(objects.boxes[rows], frames, size).any():
            cut.append(len(merged) - 1)
            merged.append(_joined(objects[rows], size))
        # Otherwise it is a piece of something that another tile shows whole, and has judged.
    found = Objects.joined(merged)
    found = found[np.setdiff1d(np.arange(len(found)), [r for r in cut if _is_a_part(found, r)])]
    assert found.scores is not None
    return found[np.argsort(-found.scores, kind="stable")]


def _centred_in(boxes: np.ndarray, areas: np.ndarray) -> bool:
    """Whether any box's centre is in any area, give or take the pixel that tiles may differ by."""
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    return bool(_touch(np.hstack([centres - 1, centres + 1]), areas).any())


def _is_a_part(found: Objects, row: int) -> bool:
    """The tip of a shape has a box unlike any part of the shape's own, but lies within it."""
    boxes, box = found.boxes, found.boxes[row]
    areas = _areas(boxes)
    shared = (np.minimum(boxes[:, 2:], box[2:]) - np.maximum(boxes[:, :2], box[:2])).clip(0).prod(1)
    larger = (found.labels == found.labels[row]) & (areas > areas[row])
    return bool((shared[larger] > COVERED * areas[row]).any())


def _areas(boxes: np.ndarray) -> Any:
    return (boxes[..., 2:] - boxes[..., :2]).prod(-1)


def _moved(found: Objects, tile: Tile, size: tuple[int, int]) -> Objects:
    x, y = tile.box[:2]
    found = replace(found, boxes=found.boxes + np.array([x, y, x, y]))
    if found.corners is not None:
        found.corners = found.corners + np.array([x, y])
    if found.masks is not None:
        windows = (masks.to_window(mask, tile.size) for mask in found.masks)
        found.masks = mask_column(
            [masks.from_window(w, x + dx, y + dy, size) for w, dx, dy in windows]
        )
    return found


def _inside(boxes: np.ndarray, frames: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Whether boxes keep clear of their tiles' edges, other than the image's own."""
    margin = np.maximum(MARGIN * (frames[:, 2:] - frames[:, :2]), 2)
    after = (boxes[:, :2] >= frames[:, :2] + margin) | (frames[:, :2] == 0)
    before = (boxes[:, 2:] <= frames[:, 2:] - margin) | (frames[:, 2:] == size)
    return (after & before).all(1)


def _groups(objects: Objects, sources: np.ndarray, frames: np.ndarray) -> list[list[int]]:
    """The rows that are one object. The likest pairs join first, and no tile counts twice."""
    groups = [[row] for row in range(len(objects))]
    for _, a, b in sorted(_links(objects, sources, frames), reverse=True):
        if not {*sources[groups[a]]} & {*sources[groups[b]]}:
            joined = groups[a] + groups[b]
            for row in joined:
                groups[row] = joined
    return [group for row, group in enumerate(groups) if row == group[0]]


def _links(objects: Objects, sources: np.ndarray, frames: np.ndarray) -> Iterator[tuple]:
    by_tile = defaultdict(list)
    for row, source in enumerate(sources):
        by_tile[source].append(row)
    for tile, rows in by_tile.items():
        for other in np.flatnonzero(_touch(frames[[tile]], frames)[0]):
            if other > tile and (others := by_tile.get(other)):
                pairs = _alike(objects[rows], objects[others], frames[tile], frames[other])
                yield from ((iou, rows[a], others[b]) for iou, a, b in pairs)


def _alike(
    first: Objects, second: Objects, frame: np.ndarray, other: np.ndarray
) -> Iterator[tuple]:
    """The IoU and rows of the objects of two tiles that may be one."""
    low, high = np.maximum(frame[:2], other[:2]), np.minimum(frame[2:], other[2:])
    shared = np.array([low, [high[0], low[1]], high, [low[0], high[1]]], np.float32)
    margin, apart = 3 * MARGIN * (frame[2:] - frame[:2]), frame[:2] != other[:2]
    crossing = [
        ((found.boxes[:, :2] < low + margin) & (found.boxes[:, 2:] > high - margin) & apart).any(1)
        for found in (first, second)
    ]
    ours, theirs = (found.outlines().astype(np.float32) for found in (first, second))
    near = _touch(first.boxes, second.boxes) & (first.labels[:, None] == second.labels)
    for a, b in np.argwhere(near):
        least = SAME_LONG_OBJECT if crossing[0][a] and crossing[1][b] else SAME_OBJECT
        if (iou := _iou_within(ours[a], theirs[b], shared)) > least:
            yield iou, a, b


def _touch(a: np.ndarray, b: np.ndarray) -> Any:
    return ((a[:, None, :2] < b[:, 2:]) & (a[:, None, 2:] > b[:, :2])).all(2)


def _iou_within(a: np.ndarray, b: np.ndarray, region: np.ndarray) -> float:
    (area_a, a), (area_b, b) = (cv2.intersectConvexConvex(shape, region) for shape in (a, b))
    if min(area_a, area_b) <= 0:
        return 0.0
    overlap = cv2.intersectConvexConvex(a, b)[0]
    return overlap / (area_a + area_b - overlap)


def _joined(pieces: Objects, size: tuple[int, int]) -> Objects:
    assert pieces.scores is not None
    one, points = pieces[[pieces.scores.argmax()]], pieces.outlines().reshape(-1, 2)
    if one.corners is not None:
        points = one.corners[0] = cv2.boxPoints(cv2.minAreaRect(points.astype(np.float32)))
    one.boxes[0] = *points.min(0), *points.max(0)
    if pieces.masks is not None:
        one.masks = mask_column([masks.union(list(pieces.masks), size)])
    return one
