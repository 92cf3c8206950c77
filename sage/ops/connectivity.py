"""Where a predicted conductor map is joined up differently from its label, on the host."""

from dataclasses import dataclass

import cv2
import numpy as np


def components(mask: np.ndarray) -> tuple[int, np.ndarray]:
    """How many 8-connected regions a bool map has, and its map of them, counted from 1."""
    count, regions = cv2.connectedComponents(np.ascontiguousarray(mask).view(np.uint8))
    return count - 1, regions


@dataclass
class Connections:
    """A label and a prediction, both [H, W] bool, with their regions linked where they overlap."""

    truth: np.ndarray
    guess: np.ndarray

    def __post_init__(self) -> None:
        self.count, self._true_regions = components(self.truth)
        guessed, self._guessed_regions = components(self.guess)
        self._right = self.truth & self.guess
        true, guess = _distinct_pairs(
            self._true_regions[self._right], self._guessed_regions[self._right]
        )
        self.disconnections = int(np.abs(np.bincount(true, minlength=self.count + 1)[1:] - 1).sum())
        self.wrong_connections = int((np.bincount(guess, minlength=guessed + 1) - 1).clip(0).sum())

    def breaks(self) -> np.ndarray:
        """A numbered map of the missed stretches that cut a region, or that are all of one."""
        missed, touched = self._stretches(self.truth & ~self.guess, self._guessed_regions)
        return missed * (touched != 1)[missed]

    def bridges(self) -> np.ndarray:
        """A numbered map of the false stretches that join two regions."""
        false, touched = self._stretches(self.guess & ~self.truth, self._true_regions)
        return false * (touched >= 2)[false]

    def _stretches(self, wrong: np.ndarray, regions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The wrong pixels' components, and how many `regions` each meets at right pixels."""
        count, stretches = components(wrong)
        rows, columns = np.nonzero(wrong)
        bordered = np.pad(regions * self._right, 1)
        around = np.stack([bordered[rows + y, columns + x] for y in range(3) for x in range(3)])
        own = np.broadcast_to(stretches[rows, columns], around.shape)
        stretch, _ = _distinct_pairs(own[around > 0], around[around > 0])
        return stretches, np.bincount(stretch, minlength=count + 1)


def _distinct_pairs(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    keys = np.unique(a.astype(np.int64) << 32 | b)
    return keys >> 32, keys & 0xFFFFFFFF
