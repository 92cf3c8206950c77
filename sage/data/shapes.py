"""Pictures of overlapping shapes. Colours are random, so only an outline tells a shape's class."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

CORNERS = {"circle": 40, "square": 4, "triangle": 3, "bar": 4}
_LEAST_SHOWN = 0.6


@dataclass
class Scene:
    picture: np.ndarray  # [size, size, 3] uint8
    owner: np.ndarray  # [size, size]: the shape that shows, counted from 1; 0 is the background
    kinds: list[str]
    outlines: list[np.ndarray]  # [corners, 2] pixels; a triangle's go from its tip, clockwise


def draw_scene(rng: np.random.Generator, size: int, kinds: Sequence[str]) -> Scene:
    """Each shape is drawn over the earlier ones, and never hides much of any."""
    owner = np.zeros((size, size), np.uint8)
    outlines: list[np.ndarray] = []
    areas: list[int] = []
    shrink = min(1, (4 / len(kinds)) ** 0.5)
    while (drawn := len(outlines)) < len(kinds):
        outline = _outline(rng, kinds[drawn], size, shrink)
        trial = cv2.fillPoly(owner.copy(), [outline], drawn + 1)
        shown = np.bincount(trial.ravel(), minlength=drawn + 2)[1:]
        if (shown[:-1] >= _LEAST_SHOWN * np.array(areas)).all():
            owner, outlines, areas = trial, [*outlines, outline], [*areas, shown[-1]]

    count = len(kinds) + 1
    hues = rng.permutation(np.linspace(0, 180, count, endpoint=False)) + rng.uniform(0, 180)
    hsv = np.column_stack([hues % 180, rng.uniform(120, 255, (count, 2))])
    hsv[0, 2] = rng.uniform(10, 70)  # a dark background
    colours = cv2.cvtColor(hsv.astype(np.uint8)[None], cv2.COLOR_HSV2RGB)[0]
    picture = (colours[owner] + rng.integers(-8, 9, (size, size, 3))).clip(0, 255).astype(np.uint8)
    return Scene(picture, owner, list(kinds), outlines)


def _outline(rng: np.random.Generator, kind: str, size: int, shrink: float) -> np.ndarray:
    corners = CORNERS[kind]
    radius = rng.uniform(0.13, 0.22) * size * shrink * (1 + 2 / corners**2)
    angles = 2 * np.pi * (np.arange(corners) + 0.5 * (corners == 4)) / corners - np.pi / 2
    if kind == "bar":
        angles, radius = (
            np.array([-0.3, 0.3, np.pi - 0.3, np.pi + 0.3]) + rng.uniform(0, np.pi),
            radius * 1.2,
        )
    angles += rng.uniform(-0.3, 0.3)
    centre = rng.uniform(0.8 * radius, size - 0.8 * radius, 2)
    return (
        (centre + radius * np.column_stack([np.cos(angles), np.sin(angles)])).round().astype("i4")
    )
