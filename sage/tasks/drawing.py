"""Pictures of predictions and labels."""

import colorsys
from functools import cache
from pathlib import Path

import cv2
import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from sage.data import masks
from sage.data.sample import Classes, Objects

Colour = tuple[int, int, int]

SMALLEST_SIDE = 384
"""Smaller images are enlarged, so that captions stay readable."""


def colour(index: int) -> Colour:
    """Bright colours, each far in hue from those just before it."""
    red, green, blue = colorsys.hsv_to_rgb((0.3 + index * 0.618034) % 1, 0.75, 255)
    return int(red), int(green), int(blue)


def draw_objects(image: np.ndarray, objects: Objects, classes: Classes) -> Image.Image:
    """Boxes take their class's colour; with masks, each object has its own."""
    size = image.shape[1], image.shape[0]
    zoom = -(-SMALLEST_SIDE // max(size))
    canvas = cv2.resize(image, None, fx=zoom, fy=zoom)
    keys = objects.labels if objects.masks is None else np.arange(len(objects))
    for row in reversed(range(len(objects))):
        if objects.masks is not None and objects.masks[row] is not None:
            _tint(canvas, masks.decode(objects.masks[row], size), zoom, colour(keys[row]))

    picture = Image.fromarray(canvas)
    for row in reversed(range(len(objects))):
        text = classes.names[objects.labels[row]]
        if objects.scores is not None:
            text += f" {objects.scores[row]:.2f}"
        _captioned_box(picture, (objects.boxes[row] * zoom).tolist(), text, colour(keys[row]))
    return picture


def _tint(canvas: np.ndarray, mask: np.ndarray, zoom: int, shade: Colour) -> None:
    x, y, width, height = cv2.boundingRect(mask)
    inside = mask[y : y + height, x : x + width].repeat(zoom, 0).repeat(zoom, 1) > 0
    window = canvas[y * zoom : (y + height) * zoom, x * zoom : (x + width) * zoom]
    window[inside] = window[inside] // 2 + np.array(shade, np.uint8) // 2


def _captioned_box(picture: Image.Image, box: list[float], text: str, shade: Colour) -> None:
    pen, unit = ImageDraw.Draw(picture), max(picture.size) / 640
    pen.rectangle(box, outline=shade, width=max(round(2 * unit), 2))
    font = _font(max(round(13 * unit), 11))
    _, _, width, height = pen.textbbox((0, 0), text, font)
    x, y = max(min(box[0], picture.width - width - 4), 0), max(box[1] - height - 2, 0)
    pen.rectangle((x, y, x + width + 4, y + height + 2), fill=shade)
    pen.text((x + 2, y), text, "black", font)


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    # Pillow's own font has Latin letters only.
    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), size)
