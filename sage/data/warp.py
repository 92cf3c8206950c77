"""The one geometric change that an image and its labels go through."""

from dataclasses import dataclass
from math import ceil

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
    scale: tuple[PositiveFloat, PositiveFloat] = (0.6, 1.5)
    """Large-scale jitter: the range of the long side, as a multiple of `size`."""
    flip: Fraction = 0.5
    test_size: tuple[PositiveInt, PositiveInt] | None = None
    """The most that the short and the long side measure in testing; None fits into `size`."""

    @field_validator("size")
    @classmethod
    def _round(cls, size: int) -> int:
        return _round_up(size, CANVAS_MULTIPLE)


@dataclass(frozen=True)
class Warp:
    """Scales, mirrors and crops an image into the top left corner of a canvas.

    Sizes are (width, height) in pixels.
    """

    source: tuple[int, int]
    scaled: tuple[int, int]
    canvas: tuple[int, int]
    crop: tuple[int, int] = (0, 0)
    mirror: bool = False

    @classmethod
    def for_training(
        cls, source: tuple[int, int], settings: ImageSettings, rng: np.random.Generator
    ) -> "Warp":
        side = settings.size
        scaled = _scale(
            source, rng.uniform(min(settings.scale), max(settings.scale)) * side / max(source)
        )
        x, y = (int(rng.integers(max(length - side, 0) + 1)) for length in scaled)
        return cls(source, scaled, (side, side), (x, y), rng.random() < settings.flip)

    @classmethod
    def for_testing(cls, source: tuple[int, int], settings: ImageSettings) -> "Warp":
        """The canvas depends on this image alone, so its result does not depend on its batch."""
        if settings.test_size is None:
            side = settings.size
            return cls(source, _scale(source, side / max(source)), (side, side))
        short, long = sorted(settings.test_size)
        scaled = _scale(source, min(short / min(source), long / max(source)))
        # A coarse grid of canvases keeps their number small, so that batches fill.
        return cls(source, scaled, (_round_up(scaled[0], 64), _round_up(scaled[1], 64)))

    @property
    def extent(self) -> tuple[int, int]:
        """How much of the canvas the picture covers."""
        return min(self.scaled[0], self.canvas[0]), min(self.scaled[1], self.canvas[1])

    @property
    def _line(self) -> tuple[np.ndarray, np.ndarray]:
        """canvas = gain * source + offset, for x and y."""
        gain, offset = np.divide(self.scaled, self.source), -np.array(self.crop, float)
        if self.mirror:
            gain[0], offset[0] = -gain[0], offset[0] + self.scaled[0]
        return gain, offset

    def points(self, points: np.ndarray) -> np.ndarray:
        gain, offset = self._line
        return points * gain + offset

    def boxes(self, boxes: np.ndarray) -> np.ndarray:
        """[N, 4] xyxy on the canvas, not yet clipped."""
        return np.sort(self.points(boxes.reshape(-1, 2, 2)), 1).reshape(-1, 4)

    def boxes_back(self, boxes: np.ndarray) -> np.ndarray:
        """The inverse of `boxes`, clipped to the source image."""
        gain, offset = self._line
        corners = np.sort((boxes.reshape(-1, 2, 2) - offset) / gain, 1)
        return corners.clip(0, self.source).reshape(-1, 4)

    def image(self, image: np.ndarray) -> np.ndarray:
        """[H, W, 3] uint8, on the whole canvas."""
        picture = self._picture(image)
        right, bottom = np.subtract(self.canvas, self.extent)
        return cv2.copyMakeBorder(
            picture, 0, bottom, 0, right, cv2.BORDER_CONSTANT, value=PADDING_COLOUR
        )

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
        gain, offset = self._line
        if np.abs(gain).max() < 0.5:  # bilinear sampling would skip pixels
            image = cv2.resize(image, self.scaled, interpolation=cv2.INTER_AREA)
            gain = np.sign(gain)
        # OpenCV puts (0, 0) at the centre of the first pixel, not at its corner.
        matrix = np.column_stack([np.diag(gain), offset + (gain - 1) / 2])
        return cv2.warpAffine(image, matrix, self.extent, borderMode=cv2.BORDER_REPLICATE)


def _scale(size: tuple[int, int], factor: float) -> tuple[int, int]:
    return max(round(size[0] * factor), 1), max(round(size[1] * factor), 1)


def _round_up(length: int, multiple: int) -> int:
    return ceil(length / multiple) * multiple
