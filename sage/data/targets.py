"""Objects as training targets on the canvas."""

import cv2
import numpy as np

from sage.data.sample import Objects
from sage.data.warp import MASK_STRIDE, Warp

Targets = tuple[dict[str, np.ndarray], dict[str, np.ndarray]]


def learnable(objects: Objects, with_masks: bool) -> np.ndarray:
    """[N] bool: the objects that training uses."""
    keep = _has_area(objects.boxes)
    if objects.crowd is not None:
        keep &= ~objects.crowd
    if with_masks:
        keep &= objects.masks is not None and np.array([m is not None for m in objects.masks], bool)
    return keep


def object_targets(objects: Objects, warp: Warp, with_masks: bool) -> dict[str, np.ndarray]:
    """One row for each object that shows on the canvas.

    `boxes` are cxcywh in fractions of the canvas. `masks` are [N, H/4, W/4] uint8: how much of
    each cell the object covers, from 0 to 255.
    """
    objects = objects[learnable(objects, with_masks)]
    whole = warp.boxes(objects.boxes)
    boxes = whole.clip(0, np.tile(warp.extent, 2))
    shown = _has_area(boxes)
    targets = {"labels": objects.labels}
    if with_masks and objects.masks is not None:
        width, height = warp.canvas
        cover = np.zeros((len(objects), height // MASK_STRIDE, width // MASK_STRIDE), np.uint8)
        for row in np.flatnonzero(shown):
            window, origin = warp.mask(objects.masks[row])
            x, y, w, h = cv2.boundingRect(window)
            shown[row] = w > 0
            _paste(window, origin, cover[row])
            # What a crop leaves of an object is often much less than what it leaves of its box.
            if np.abs(boxes[row] - whole[row]).max() > 1:
                boxes[row] = np.tile(origin, 2) + np.array([x, y, x + w, y + h])
        targets["masks"] = cover
    low, high = boxes[:, :2] / warp.canvas, boxes[:, 2:] / warp.canvas
    targets["boxes"] = np.hstack([(low + high) / 2, high - low]).astype(np.float32)
    return {name: rows[shown] for name, rows in targets.items()}


def segment_targets(segments: np.ndarray, labels: np.ndarray, warp: Warp) -> Targets:
    """Targets from a warped map of positions in `labels`, where -1 is not to be learned.

    Returns the rows of `object_targets`, and `known`: the [H/4, W/4] cells that count.
    """
    shape = warp.canvas[1] // MASK_STRIDE, warp.canvas[0] // MASK_STRIDE
    shown = np.flatnonzero(np.bincount(segments.ravel() + 1, minlength=len(labels) + 1)[1:])
    cover, boxes = np.zeros((len(shown), *shape), np.uint8), np.zeros((len(shown), 4))
    for row, segment in enumerate(shown):
        inside = (segments == segment).view(np.uint8) * np.uint8(255)
        x, y, width, height = cv2.boundingRect(inside)
        boxes[row] = x + width / 2, y + height / 2, width, height
        _paste(inside, np.zeros(2, int), cover[row])
    # As shares of a cell's labelled pixels, so that ignored ones count against no segment.
    labelled = cover.sum(0, np.float32)
    rows = {
        "labels": labels[shown],
        "masks": (cover * (255 / labelled.clip(min=1))).round().astype(np.uint8),
        "boxes": (boxes / np.tile(warp.canvas, 2)).astype(np.float32),
    }
    return rows, {"known": labelled >= 127}


def rotated_targets(objects: Objects, warp: Warp) -> dict[str, np.ndarray]:
    """The objects whose centre shows, as in `sage.ops.rotated`, in fractions of a square canvas."""
    objects = objects[_has_area(objects.boxes)]
    assert objects.corners is not None
    boxes = rotated_boxes(warp.points(objects.corners))
    shown = ((boxes[:, :2] >= 0) & (boxes[:, :2] < warp.extent)).all(1)
    boxes[:, :4] /= warp.canvas[0]
    return {"labels": objects.labels[shown], "boxes": boxes[shown].astype(np.float32)}


def rotated_boxes(corners: np.ndarray) -> np.ndarray:
    """The smallest box around each of [N, 4, 2] quadrilaterals, with its long side as the width."""
    boxes = np.zeros((len(corners), 5))
    for row, points in enumerate(corners):
        middle = points.mean(0)  # taken out, since OpenCV works in float32
        centre, (width, height), degrees = cv2.minAreaRect((points - middle).astype(np.float32))
        angle = (degrees / 180 + 0.5 * (height > width)) % 1
        boxes[row] = *(middle + centre), max(width, height), min(width, height), angle
    return boxes


def _has_area(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1])


def _paste(window: np.ndarray, origin: np.ndarray, cover: np.ndarray) -> None:
    below, right = -np.array(window.shape) % MASK_STRIDE
    window = cv2.copyMakeBorder(window, 0, below, 0, right, cv2.BORDER_CONSTANT)
    (x, y), (height, width) = origin // MASK_STRIDE, np.array(window.shape) // MASK_STRIDE
    cells = cv2.resize(window, (width, height), interpolation=cv2.INTER_AREA)
    cover[y : y + height, x : x + width] = cells
