"""Objects as training targets on the canvas."""

import cv2
import numpy as np

from sage.data.sample import Objects
from sage.data.warp import MASK_STRIDE, Warp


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


def _has_area(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1])


def _paste(window: np.ndarray, origin: np.ndarray, cover: np.ndarray) -> None:
    below, right = -np.array(window.shape) % MASK_STRIDE
    window = cv2.copyMakeBorder(window, 0, below, 0, right, cv2.BORDER_CONSTANT)
    (x, y), (height, width) = origin // MASK_STRIDE, np.array(window.shape) // MASK_STRIDE
    cells = cv2.resize(window, (width, height), interpolation=cv2.INTER_AREA)
    cover[y : y + height, x : x + width] = cells
