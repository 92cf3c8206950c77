"""What every reader produces: samples in the original image's pixels."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

Mask = list[np.ndarray] | dict[str, Any]
"""Polygons, each [points, 2], or COCO's compressed run-length encoding."""


@dataclass
class Objects:
    """One row an object. Indexing filters every field together.

    Coordinates are pixels, with (0, 0) at the top left corner of the top left pixel.
    """

    boxes: np.ndarray  # [N, 4] xyxy
    labels: np.ndarray  # [N] positions in the class list
    masks: np.ndarray | None = None  # [N] of Mask, or of None where an object has no mask
    corners: np.ndarray | None = None  # [N, 4, 2] of a rotated box
    keypoints: np.ndarray | None = None  # [N, K, 3] as COCO has them: 0 is the first pixel's centre
    segments: np.ndarray | None = None  # [N] each one's value in the sample's label map
    crowd: np.ndarray | None = None  # [N] bool, in labels only: neither learned nor counted
    difficult: np.ndarray | None = None  # [N] bool, in labels only: learned, but not counted
    areas: np.ndarray | None = None  # [N], in labels only; NaN where none is stated
    scores: np.ndarray | None = None  # [N], in predictions only
    box_scores: np.ndarray | None = None  # [N], the scores before mask quality is counted

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: Any) -> "Objects":
        columns = (getattr(self, column.name) for column in fields(self))
        return Objects(*(None if column is None else column[rows] for column in columns))  # type: ignore[arg-type]

    @classmethod
    def joined(cls, parts: Sequence["Objects"]) -> "Objects":
        """A column that some part lacks is NaN there."""
        columns: dict[str, Any] = {}
        for name in (column.name for column in fields(cls)):
            found = [getattr(part, name) for part in parts]
            if shapes := [column.shape[1:] for column in found if column is not None]:
                filled = [
                    np.full((len(part), *shapes[0]), np.nan) if column is None else column
                    for part, column in zip(parts, found, strict=True)
                ]
                columns[name] = np.concatenate(filled)
        return cls(**columns)

    @classmethod
    def from_corners(cls, corners: np.ndarray, labels: np.ndarray) -> "Objects":
        return cls(np.hstack([corners.min(1), corners.max(1)]), labels, corners=corners)

    def outlines(self) -> np.ndarray:
        """[N, 4, 2]: the corners, and for the objects that have none, those of their boxes."""
        upright = self.boxes[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 4, 2)
        corners = upright if self.corners is None else self.corners
        return np.where(np.isnan(corners), upright, corners)

    @property
    def uncounted(self) -> np.ndarray:
        """[N] bool: those that need not be found, though finding them is no mistake."""
        marks = [column for column in (self.crowd, self.difficult) if column is not None]
        return np.any([np.zeros(len(self), bool), *marks], 0)


def mask_column(masks: Sequence[Any]) -> np.ndarray:
    return np.fromiter(masks, object, len(masks))


@dataclass
class Sample:
    """An image file and its labels."""

    path: Path
    id: int | str
    size: tuple[int, int] | None = None  # (width, height), as the labels state it
    objects: Objects | None = None
    label: int | None = None  # the whole image's class
    label_map: Path | None = None  # an image of class or segment values
    regions: Objects | None = None  # a detector's boxes, for a task that looks at each in turn
    pixels: np.ndarray | None = None  # [H, W, 3] uint8 RGB, for an image that is in no file


@dataclass(frozen=True)
class Classes:
    """Class names in the model's order, and the id that the user's files give to each."""

    names: tuple[str, ...]
    ids: tuple[int, ...]
    ignored: tuple[int, ...] = ()  # the values in label maps that are no class
    stuff: tuple[int, ...] = ()  # positions of the classes that have no instances, such as sky
    keypoints: tuple[str, ...] = ()
    skeleton: tuple[tuple[int, int], ...] = ()  # pairs of keypoints, counted from 0
    sigmas: tuple[float, ...] = ()  # how loosely each keypoint is labelled, for OKS
    mirror: tuple[int, ...] = ()  # what each keypoint becomes in a mirror, if the labels say

    def __post_init__(self) -> None:
        if not 0 < len(self.names) == len(self.ids) <= 100_000:
            raise ValueError("there must be 1 to 100,000 classes, each with a name and an id")

    def __len__(self) -> int:
        return len(self.names)

    def fingerprint(self) -> str:
        return f"classes {zlib.crc32(ascii(self).encode()):08x}"
