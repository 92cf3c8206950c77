"""Circuit boards as a CT slice shows them: pads, wires and vias, under uneven light and noise."""

from itertools import pairwise

import cv2
import numpy as np

NAMES = ("background", "pad", "wire", "via")
_PAD, _WIRE, _VIA = 1, 2, 3
_GAP = np.ones((5, 5), np.uint8)  # nets stay two pixels apart


def draw_board(rng: np.random.Generator, size: int) -> tuple[np.ndarray, np.ndarray]:
    """A [size, size] uint8 picture, and its map of positions in NAMES."""
    labels, holes = np.zeros((2, size, size), np.uint8)
    for _ in range(size):
        net, drilled = _net(rng, size)
        if not (cv2.dilate(net, _GAP).astype(bool) & labels.astype(bool)).any():
            labels, holes = labels | net, holes | drilled
    return _scan(rng, (labels > 0) & (holes == 0), size), labels


def _net(rng: np.random.Generator, size: int) -> tuple[np.ndarray, np.ndarray]:
    """One wire, which bends by 45 degrees, with a pad or a via at each end."""
    net, drilled = np.zeros((2, size, size), np.uint8)
    points, heading = [rng.integers(0, size, 2)], int(rng.integers(8))
    for _ in range(rng.integers(1, 4)):
        direction = np.round([np.cos(heading * np.pi / 4), np.sin(heading * np.pi / 4)]).astype(int)
        points.append(points[-1] + direction * rng.integers(10, max(size // 3, 16)))
        heading += rng.choice([-1, 1])
    for start, end in pairwise(points):
        cv2.line(net, start.tolist(), end.tolist(), _WIRE, 2)
    for end in (points[0], points[-1]):
        if rng.random() < 0.5:
            reach = rng.integers(3, 7, 2)
            cv2.rectangle(net, (end - reach).tolist(), (end + reach).tolist(), _PAD, -1)
        else:
            cv2.circle(net, end.tolist(), 5, _VIA, -1)
            cv2.circle(drilled, end.tolist(), 2, 1, -1)
    return net, drilled


def _scan(rng: np.random.Generator, copper: np.ndarray, size: int) -> np.ndarray:
    def smooth(cells: int) -> np.ndarray:
        return cv2.resize(
            rng.normal(size=(cells, cells)), (size, size), interpolation=cv2.INTER_CUBIC
        )

    contrast = (70 + 22 * smooth(size // 16 + 2)).clip(min=12)  # copper fades in places
    radii = np.hypot(*(np.mgrid[:size, :size] - rng.uniform(0, size, (2, 1, 1))))
    rings = 7 * np.sin(radii / rng.uniform(1, 3))
    picture = cv2.GaussianBlur(80 + 15 * smooth(3) + contrast * copper, (0, 0), 1.1) + rings
    return (picture + rng.normal(0, 16, copper.shape)).clip(0, 255).astype(np.uint8)
