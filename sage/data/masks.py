"""COCO's mask encodings."""

from typing import Any

import numpy as np
from pycocotools import mask as coco_mask
from ultrafast_pycocotools import mask as fast_mask

from sage.data.sample import Mask


def encode(columns: np.ndarray) -> list[dict[str, Any]]:
    """Run-length encode [N, W, H] bool masks: transposed, because COCO runs go down columns."""
    return [_as_text(rle) for rle in coco_mask.encode(columns.view(np.uint8).T)]


def to_rle(mask: Mask, size: tuple[int, int]) -> dict[str, Any]:
    """`size` is the image's (width, height)."""
    if isinstance(mask, dict):
        return mask
    parts = coco_mask.frPyObjects([polygon.ravel() for polygon in mask], size[1], size[0])
    return _as_text(coco_mask.merge(parts))


def from_runs(runs: list[int], size: tuple[int, int]) -> dict[str, Any]:
    rle = {"counts": runs, "size": [size[1], size[0]]}
    return _as_text(coco_mask.frPyObjects(rle, size[1], size[0]))


def decode(mask: Mask, size: tuple[int, int]) -> np.ndarray:
    """[H, W] uint8, 1 inside the mask."""
    return fast_mask.decode(to_rle(mask, size))


def run_total(counts: str) -> int:
    """How many pixels a compressed encoding covers; -1 if it is malformed."""
    digits = np.frombuffer(counts.encode(), np.uint8).astype(np.int64) - 48
    last = digits & 32 == 0  # five bits a character; the sixth says that more follow
    if not len(digits) or not last[-1] or digits.min() < 0 or digits.max() > 63:
        return -1
    starts = np.flatnonzero(np.r_[True, last[:-1]])
    places = np.arange(len(digits)) - np.repeat(starts, np.diff(starts, append=len(digits)))
    bits = (digits & 31) - 32 * (last & (digits & 16 > 0))
    runs = np.add.reduceat(bits << 5 * places, starts)
    runs[1::2], runs[2::2] = runs[1::2].cumsum(), runs[2::2].cumsum()  # stored as differences
    return int(runs.sum()) if runs.min() >= 0 else -1


def box_and_area(mask: Mask, size: tuple[int, int]) -> tuple[list[float], float]:
    """The xywh box around a mask, and its pixel count."""
    rle = to_rle(mask, size)
    return coco_mask.toBbox(rle).tolist(), float(coco_mask.area(rle))


def _as_text(rle: Any) -> dict[str, Any]:
    return {"size": list(rle["size"]), "counts": rle["counts"].decode()}
