"""Pictures of predictions and labels."""

import colorsys
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from sage.data import masks
from sage.data.formats.shapes import turned
from sage.data.sample import Classes, Objects, mask_column

Colour = tuple[int, int, int]

SURE_KEYPOINT = 0.2
SMALLEST_SIDE = 384
"""Smaller images are enlarged, so that captions stay readable."""


def colour(index: int) -> Colour:
    """Bright colours, each far in hue from those just before it."""
    red, green, blue = colorsys.hsv_to_rgb((0.3 + index * 0.618034) % 1, 0.75, 255)
    return int(red), int(green), int(blue)


def draw_objects(image: np.ndarray, objects: Objects, classes: Classes) -> Image.Image:
    """Boxes take their class's colour; with masks, each object has its own."""
    size = image.shape[1], image.shape[0]
    canvas, zoom = _enlarged(image)
    keys = objects.labels if objects.masks is None else np.arange(len(objects))
    for row in reversed(range(len(objects))):
        if objects.masks is not None and objects.masks[row] is not None:
            _tint(canvas, masks.to_window(objects.masks[row], size), zoom, colour(keys[row]))

    outlines = objects.outlines() * zoom
    # In a large scene of small objects, captions that suit the picture would hide them.
    pen = _Pen(canvas, 16 * np.median(np.ptp(outlines, axis=1)) if len(objects) else np.inf)
    for row in reversed(range(len(objects))):
        left, top = objects.boxes[row, :2] * zoom
        pen.outline(outlines[row], colour(keys[row]))
        if objects.keypoints is not None:
            pen.pose(objects.keypoints[row] * [zoom, zoom, 1] + [zoom / 2, zoom / 2, 0], classes)
        text = classes.names[objects.labels[row]]
        if objects.scores is not None:
            text += f" {objects.scores[row]:.2f}"
        pen.caption(left, top - pen.line_height, text, colour(keys[row]))
    return pen.picture


def draw_targets(image: np.ndarray, rows: dict[str, np.ndarray], classes: Classes) -> Image.Image:
    """Objects as `sage.data.targets` makes them, on their canvas."""
    if not rows:
        return draw_captions(image, [])
    size, boxes = (image.shape[1], image.shape[0]), rows["boxes"].astype(float)
    outlines = [turned(x, y, w, h, np.pi * sum(angle)) for x, y, w, h, *angle in boxes]
    objects = Objects.from_corners(np.reshape(outlines, (-1, 4, 2)) * size, rows["labels"])
    if "masks" in rows:
        covers = (cv2.resize(cover, size) >= min(cover.max(), 128) for cover in rows["masks"])
        objects.masks = mask_column([masks.from_window(cover, 0, 0, size) for cover in covers])
    return draw_objects(image, objects, classes)


def draw_regions(image: np.ndarray, regions: np.ndarray, names: Sequence[str]) -> Image.Image:
    """`regions` is [H, W] of positions in `names`, or -1 for none."""
    canvas, zoom = _enlarged(image)
    regions = regions if zoom == 1 else regions.repeat(zoom, 0).repeat(zoom, 1)
    shades = np.array([*map(colour, range(len(names))), (0, 0, 0)], np.uint8)
    for rows in _strips(canvas):
        canvas[rows] = canvas[rows] // 2 + (shades // 2).take(regions[rows], 0)
    pen = _Pen(canvas)
    step = max(max(regions.shape) // 256, 1)
    coarse = np.pad(regions[::step, ::step], 1, constant_values=-1)
    for region in np.unique(coarse)[1:]:
        depth = cv2.distanceTransform((coarse == region).view(np.uint8), cv2.DIST_L1, 3)
        _, _, _, (x, y) = cv2.minMaxLoc(depth)  # the point that lies deepest inside the region
        pen.caption(
            (x - 1) * step, (y - 1) * step - pen.line_height / 2, names[region], colour(region)
        )
    return pen.picture


def draw_captions(image: np.ndarray, lines: Sequence[str]) -> Image.Image:
    pen = _Pen(_enlarged(image)[0])
    for row, line in enumerate(lines):
        pen.caption(0, row * pen.line_height, line, colour(row))
    return pen.picture


def draw_heat(image: np.ndarray, heat: np.ndarray, title: str = "") -> Image.Image:
    """`heat` is [H, W] uint8."""
    shades = cv2.cvtColor(cv2.applyColorMap(heat, cv2.COLORMAP_INFERNO), cv2.COLOR_BGR2RGB)
    return draw_captions(
        cv2.addWeighted(image, 0.5, shades, 0.5, 0, shades), [title] if title else []
    )


def side_by_side(panels: Sequence[Image.Image]) -> Image.Image:
    height = panels[0].height
    scaled = (p.resize((max(round(p.width * height / p.height), 1), height)) for p in panels)
    return Image.fromarray(np.hstack([np.asarray(panel) for panel in scaled]))


def _enlarged(image: np.ndarray) -> tuple[np.ndarray, int]:
    zoom = -(-SMALLEST_SIDE // max(image.shape[:2]))
    return cv2.resize(image, None, fx=zoom, fy=zoom), zoom


def _strips(canvas: np.ndarray) -> list[slice]:
    step = 2**22 // canvas.shape[1] + 1
    return [slice(start, start + step) for start in range(0, len(canvas), step)]


def _tint(canvas: np.ndarray, mask: tuple[np.ndarray, int, int], zoom: int, shade: Colour) -> None:
    (inside, x, y), half = mask, np.column_stack([np.eye(3), shade]) / 2
    if inside.size:
        inside = inside.repeat(zoom, 0).repeat(zoom, 1)
        window = canvas[y * zoom :, x * zoom :][: inside.shape[0], : inside.shape[1]]
        cv2.copyTo(cv2.transform(window, half), np.ascontiguousarray(inside).view(np.uint8), window)


class _Pen:
    """Draws at a weight that suits the picture's size."""

    def __init__(self, canvas: np.ndarray, widest: float = np.inf) -> None:
        self.picture = Image.fromarray(canvas)
        self.draw, unit = ImageDraw.Draw(self.picture), min(max(self.picture.size), widest) / 640
        self.width, self.font = max(round(2 * unit), 2), _font(max(round(13 * unit), 11))
        self.line_height = sum(self.font.getmetrics()) + 1

    def outline(self, corners: np.ndarray, shade: Colour) -> None:
        self.draw.line([*corners.ravel(), *corners[0]], shade, self.width, "curve")

    def caption(self, x: float, y: float, text: str, shade: Colour) -> None:
        width = self.font.getlength(text) + 4
        x, y = max(min(x, self.picture.width - width), 0), max(y, 0)
        self.draw.rectangle((x, y, x + width, y + self.line_height), shade)
        self.draw.text((x + 2, y), text, "black", self.font)

    def pose(self, points: np.ndarray, classes: Classes) -> None:
        sure = points[:, 2] >= SURE_KEYPOINT
        for number, ends in enumerate(map(list, classes.skeleton)):
            if sure[ends].all():
                self.draw.line(points[ends, :2].ravel().tolist(), colour(number), self.width)
        for x, y, _ in points[sure]:
            radius = self.width + 1
            self.draw.ellipse((x - radius, y - radius, x + radius, y + radius), "white", "black")


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    import matplotlib  # for its font: Pillow's own has Latin letters only

    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), size)
