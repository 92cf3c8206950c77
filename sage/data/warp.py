"""The one geometric change that an image and its labels go through."""

from dataclasses import dataclass
from functools import cached_property
from math import ceil
from typing import Literal, Protocol

import cv2
import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt, field_validator

from sage.data import masks
from sage.data.sample import Mask
from sage.settings import Fraction, Settings

CANVAS_MULTIPLE = 32
MASK_STRIDE = 4
PADDING_COLOUR = (124, 116, 104)  # ImageNet's mean, which normalises to zero


class ImageSettings(Settings):
    size: int = Field(default=512, ge=CANVAS_MULTIPLE, le=8192)
    """The side of the square training canvas; rounded up to a multiple of 32."""
    fit: Literal["long", "short", "none"] = "long"
    """Which side of an image is brought to `size`; "none" keeps its own resolution."""
    scale: tuple[PositiveFloat, PositiveFloat] = (0.6, 1.5)
    """Large-scale jitter: the range of a further factor in training."""
    flip: Fraction = 0.5
    vertical_flip: Fraction = 0.0
    colour: Fraction = 0.0
    """How far brightness, contrast and saturation are jittered."""
    colour_chance: Fraction = 1.0
    aspect: float = Field(default=0.75, ge=0.25, le=4)
    """Keypoints only, like `half_body`: a crop is `size` high and this many times as wide."""
    rotation: float = Field(default=40, ge=0, le=180)
    """Degrees: the deviation of a keypoint crop's angle, or the most a salient image turns."""
    half_body: Fraction = 0.3
    test_size: tuple[PositiveInt, PositiveInt] | None = None
    """The most that the short and the long side measure in testing; None fits into `size`."""

    @field_validator("size")
    @classmethod
    def _round(cls, size: int) -> int:
        return round_up(size, CANVAS_MULTIPLE)

    def factor(self, source: tuple[int, int]) -> float:
        """The scale at which an image of this size is seen, before any jitter."""
        return self.size / {"long": max(source), "short": min(source), "none": self.size}[self.fit]


class View(Protocol):
    """A way of putting an image, or a part of it, on a canvas. Sizes are (width, height)."""

    @property
    def canvas(self) -> tuple[int, int]: ...

    @property
    def extent(self) -> tuple[int, int]: ...

    def image(self, image: np.ndarray) -> np.ndarray: ...


@dataclass(frozen=True)
class Warp:
    """Scales, mirrors and crops an image into the top left corner of a canvas.

    Sizes are (width, height) in pixels.
    """

    source: tuple[int, int]
    scaled: tuple[int, int]
    canvas: tuple[int, int]
    crop: tuple[int, int] = (0, 0)
    mirror: tuple[bool, bool] = (False, False)  # in x and in y

    @classmethod
    def for_training(
        cls, source: tuple[int, int], settings: ImageSettings, rng: np.random.Generator
    ) -> "Warp":
        side = settings.size
        scaled = _scale(
            source, rng.uniform(min(settings.scale), max(settings.scale)) * settings.factor(source)
        )
        x, y = (int(rng.integers(max(length - side, 0) + 1)) for length in scaled)
        mirror = rng.random() < settings.flip, rng.random() < settings.vertical_flip
        return cls(source, scaled, (side, side), (x, y), mirror)

    @classmethod
    def for_testing(cls, source: tuple[int, int], settings: ImageSettings) -> "Warp":
        """The canvas depends on this image alone, so its result does not depend on its batch."""
        if settings.test_size is None:
            side = settings.size
            return cls(source, _scale(source, settings.factor(source)), (side, side))
        short, long = sorted(settings.test_size)
        scaled = _scale(source, min(short / min(source), long / max(source)))
        # A coarse grid of canvases keeps their number small, so that batches fill.
        return cls(source, scaled, (round_up(scaled[0], 64), round_up(scaled[1], 64)))

    @classmethod
    def centred(cls, source: tuple[int, int], settings: ImageSettings) -> "Warp":
        """The middle of an image that may be larger than the canvas."""
        side, scaled = settings.size, _scale(source, settings.factor(source))
        x, y = (max(length - side, 0) // 2 for length in scaled)
        return cls(source, scaled, (side, side), (x, y))

    @classmethod
    def windows(cls, source: tuple[int, int], settings: ImageSettings) -> list["Warp"]:
        """Canvases that cover the image, overlapping by at least a third."""
        side, scaled = settings.size, _scale(source, settings.factor(source))
        if max(scaled) > side:  # so that every window starts and ends on a whole mask cell
            scaled = round_up(scaled[0], MASK_STRIDE), round_up(scaled[1], MASK_STRIDE)
        stride = side * 2 // 3 // MASK_STRIDE * MASK_STRIDE
        xs, ys = ([*range(0, length - side, stride), max(length - side, 0)] for length in scaled)
        return [cls(source, scaled, (side, side), (x, y)) for y in ys for x in xs]

    @property
    def extent(self) -> tuple[int, int]:
        """How much of the canvas the picture covers."""
        return min(self.scaled[0], self.canvas[0]), min(self.scaled[1], self.canvas[1])

    @cached_property
    def _line(self) -> tuple[np.ndarray, np.ndarray]:
        """canvas = gain * source + offset, for x and y."""
        gain, offset = np.divide(self.scaled, self.source), -np.array(self.crop, float)
        return np.where(self.mirror, -gain, gain), offset + np.multiply(self.mirror, self.scaled)

    def points(self, points: np.ndarray) -> np.ndarray:
        gain, offset = self._line
        return points * gain + offset

    def points_back(self, points: np.ndarray) -> np.ndarray:
        gain, offset = self._line
        return (points - offset) / gain

    def boxes(self, boxes: np.ndarray) -> np.ndarray:
        """[N, 4] xyxy on the canvas, not yet clipped."""
        return np.sort(self.points(boxes.reshape(-1, 2, 2)), 1).reshape(-1, 4)

    def boxes_back(self, boxes: np.ndarray) -> np.ndarray:
        """The inverse of `boxes`, clipped to the source image."""
        corners = np.sort(self.points_back(boxes.reshape(-1, 2, 2)), 1)
        return corners.clip(0, self.source).reshape(-1, 4)

    def image(self, image: np.ndarray) -> np.ndarray:
        """[H, W, 3] uint8, on the whole canvas."""
        picture = self._picture(image)
        right, bottom = np.subtract(self.canvas, self.extent)
        return cv2.copyMakeBorder(
            picture, 0, bottom, 0, right, cv2.BORDER_CONSTANT, value=PADDING_COLOUR
        )

    def label_map(self, values: np.ndarray) -> np.ndarray:
        """The picture's part of the canvas, each pixel with the value nearest to its centre."""
        gain, offset = self._line
        columns, rows = (
            ((np.arange(self.extent[i]) + 0.5 - offset[i]) / gain[i]).astype(int) for i in (0, 1)
        )
        return values.take(rows, 0, mode="clip").take(columns, 1, mode="clip")

    def mask(self, mask: Mask) -> tuple[np.ndarray, np.ndarray]:
        """A window of the canvas that holds all of the mask that shows, and its (x, y) origin.

        The window is uint8, 255 inside the mask, and its origin is a multiple of MASK_STRIDE.
        """
        if isinstance(mask, dict):
            bitmap = np.ascontiguousarray(masks.decode(mask, self.source)) * np.uint8(255)
            return self._picture(bitmap), np.zeros(2, int)
        polygons = [self.points(polygon) for polygon in mask]
        corners = np.concatenate(polygons).clip(0, self.extent)
        origin = np.minimum(corners.min(0), np.subtract(self.extent, 1)).astype(int)
        origin -= origin % MASK_STRIDE
        width, height = np.maximum(np.ceil(corners.max(0)).astype(int) - origin, 1).tolist()
        # Drawn transposed, which makes COCO's column-major result a row-major window.
        window = masks.decode([(p - origin)[:, ::-1] for p in polygons], (height, width)).T
        return window * np.uint8(255), origin

    def _picture(self, image: np.ndarray) -> np.ndarray:
        """Resizing all of an image and cutting it is faster than warping just the part."""
        if any(self.mirror):
            image = cv2.flip(image, -1 if all(self.mirror) else int(self.mirror[0]))
        if self.scaled != self.source:
            # Below a half, bilinear sampling would skip pixels.
            method = cv2.INTER_AREA if 2 * self.scaled[0] < self.source[0] else cv2.INTER_LINEAR
            image = cv2.resize(image, self.scaled, interpolation=method)
        (x, y), (width, height) = self.crop, self.extent
        return image[y : y + height, x : x + width]


def _scale(size: tuple[int, int], factor: float) -> tuple[int, int]:
    return max(round(size[0] * factor), 1), max(round(size[1] * factor), 1)


def round_up(length: int, multiple: int) -> int:
    return ceil(length / multiple) * multiple
