"""Overlapping tiles of a large image."""

from dataclasses import dataclass
from itertools import pairwise
from math import ceil

OVERLAP = 0.25
"""The least share of a tile that its neighbour has too. An object that small is whole in one."""


@dataclass(frozen=True)
class Tile:
    box: tuple[int, int, int, int]  # xyxy in the image
    owned: tuple[int, int, int, int]  # the part that lies deeper in it than in any other

    @property
    def size(self) -> tuple[int, int]:
        return self.box[2] - self.box[0], self.box[3] - self.box[1]

    @property
    def area(self) -> tuple[slice, slice]:
        """Its rows and columns."""
        return slice(self.box[1], self.box[3]), slice(self.box[0], self.box[2])


def cut_into_tiles(size: tuple[int, int], side: int) -> list[Tile]:
    """Row by row, for an image of this (width, height)."""
    columns, rows = (_spans(length, side) for length in size)
    return [Tile((x[0], y[0], x[1], y[1]), (x[2], y[2], x[3], y[3])) for y in rows for x in columns]


def _spans(length: int, side: int) -> list[tuple[int, int, int, int]]:
    """Along one axis: each tile's start and end, and those of the part that it owns."""
    side = min(side, length)
    gaps = ceil((length - side) / (side * (1 - OVERLAP)))
    starts = [round(step * (length - side) / max(gaps, 1)) for step in range(gaps + 1)]
    seams = [0, *((a + side + b) // 2 for a, b in pairwise(starts)), length]
    return [(x, x + side, *own) for x, own in zip(starts, pairwise(seams), strict=True)]
