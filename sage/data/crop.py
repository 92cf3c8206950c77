"""A view that can turn: a crop around one object, or a whole image stretched to a square."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from sage.data.warp import CANVAS_MULTIPLE, PADDING_COLOUR, ImageSettings, round_up

MARGIN = 1.25
_ROTATED_SHARE = 0.6
_FEWEST_FOR_HALF_BODY = 9


@dataclass(frozen=True)
class Crop:
    """Points are continuous, with (0, 0) at an image's corner, so the way back is exact."""

    centre: tuple[float, float]
    zoom: Any  # one number, or one for x and one for y
    canvas: tuple[int, int]
    degrees: float = 0.0
    mirror: bool = False
    reflect: bool = False  # whether what lies outside the image is its reflection, or padding

    @classmethod
    def around(cls, box: np.ndarray, settings: ImageSettings) -> "Crop":
        canvas = round_up(round(settings.size * settings.aspect), CANVAS_MULTIPLE), settings.size
        sides = np.maximum(box[2:] - box[:2], 1) * MARGIN
        return cls(tuple((box[:2] + box[2:]) / 2), (canvas / sides).min(), canvas)

    @classmethod
    def for_training(
        cls, box: np.ndarray, points: np.ndarray, settings: ImageSettings, rng: np.random.Generator
    ) -> "Crop":
        """`points` are the object's labelled keypoints, [n, 2]."""
        if len(points) >= _FEWEST_FOR_HALF_BODY and rng.random() < settings.half_body:
            by_height = points[np.argsort(points[:, 1])]
            half = (
                by_height[: len(points) * 2 // 3]
                if rng.random() < 0.7
                else by_height[len(points) // 2 :]
            )
            reach = np.maximum(np.ptp(half, axis=0) * 0.6, (box[2:] - box[:2]) / 6)
            middle = (half.min(0) + half.max(0)) / 2
            box = np.concatenate([middle - reach, middle + reach])
        plain = cls.around(box, settings)
        zoom = plain.zoom * rng.uniform(min(settings.scale), max(settings.scale))
        degrees = settings.rotation * np.clip(rng.normal(), -2, 2) * (rng.random() < _ROTATED_SHARE)
        return cls(plain.centre, zoom, plain.canvas, degrees, rng.random() < settings.flip)

    @classmethod
    def stretched(
        cls, size: tuple[int, int], settings: ImageSettings, rng: np.random.Generator | None = None
    ) -> "Crop":
        """The whole image on a square canvas; with `rng`, scaled, shifted, turned and flipped."""
        canvas, middle = (settings.size, settings.size), np.divide(size, 2)
        zoom = np.divide(canvas, size)
        if rng is None:
            return cls(tuple(middle), zoom, canvas, reflect=True)
        scale = rng.uniform(min(settings.scale), max(settings.scale))
        centre = middle * (1 + rng.uniform(-1, 1, 2) * abs(1 - 1 / scale))
        degrees = rng.uniform(-1, 1) * settings.rotation * (rng.random() < 0.5)
        return cls(tuple(centre), zoom * scale, canvas, degrees, rng.random() < settings.flip, True)

    @property
    def extent(self) -> tuple[int, int]:
        return self.canvas

    @property
    def _linear(self) -> np.ndarray:
        cos, sin = np.cos(np.radians(self.degrees)), np.sin(np.radians(self.degrees))
        return self.zoom * np.array([[cos, -sin], [sin, cos]]) * [-1 if self.mirror else 1, 1]

    def points(self, points: np.ndarray) -> np.ndarray:
        return (points - self.centre) @ self._linear.T + np.divide(self.canvas, 2)

    def points_back(self, points: np.ndarray) -> np.ndarray:
        return (points - np.divide(self.canvas, 2)) @ np.linalg.inv(self._linear).T + self.centre

    def image(self, image: np.ndarray) -> np.ndarray:
        block = max(min(int(1 / np.max(self.zoom)), *image.shape[:2]), 1)
        if block > 1:  # bilinear sampling would skip pixels
            height, width = image.shape[0] // block, image.shape[1] // block
            whole = image[: height * block, : width * block]
            image = cv2.resize(whole, (width, height), interpolation=cv2.INTER_AREA)
        # OpenCV puts (0, 0) at the centre of the first pixel, not at its corner.
        offset = self.points(np.full(2, block / 2)) - 0.5
        matrix = np.column_stack([self._linear * block, offset])
        border = cv2.BORDER_REFLECT if self.reflect else cv2.BORDER_CONSTANT
        return cv2.warpAffine(
            image, matrix, self.canvas, borderMode=border, borderValue=PADDING_COLOUR
        )
