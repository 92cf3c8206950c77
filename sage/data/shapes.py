"""A generated dataset of overlapping shapes, for the demo, benchmarks and tests."""

from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from sage.data import masks
from sage.files import write_json

CORNERS = {"circle": 40, "square": 4, "triangle": 3}
_LEAST_SHOWN = 0.6


def write_shapes(
    root: Path, train: int, val: int, size: int = 128, objects: tuple[int, int] = (2, 6)
) -> None:
    """Write a COCO folder. Colours are random, so only an outline tells an object's class."""
    categories = [{"id": key, "name": name} for key, name in enumerate(CORNERS, 1)]
    for seed, (split, count) in enumerate({"train": train, "val": val}.items()):
        (root / split).mkdir(parents=True, exist_ok=True)
        images: list[dict] = []
        annotations: list[dict] = []
        for key in range(1, count + 1):
            rng = np.random.default_rng([seed, key])
            picture, shapes = _scene(rng, size, int(rng.integers(objects[0], objects[1] + 1)))
            name = f"{split}_{key:05}.png"
            Image.fromarray(picture).save(root / split / name, compress_level=1)
            images.append({"id": key, "file_name": name, "width": size, "height": size})
            annotations += [
                {"id": number, "image_id": key, **shape}
                for number, shape in enumerate(shapes, len(annotations) + 1)
            ]
        labels = {"images": images, "annotations": annotations, "categories": categories}
        write_json(root / "annotations" / f"instances_{split}.json", labels, indent=None)


def _scene(rng: np.random.Generator, size: int, count: int) -> tuple[np.ndarray, list[dict]]:
    """Each shape is drawn over the earlier ones, and never hides much of any."""
    owner = np.zeros((size, size), np.uint8)
    kinds: list[int] = []
    areas: list[int] = []
    shrink = min(1, (4 / max(count, 1)) ** 0.5)
    while len(kinds) < count:
        kind = int(rng.integers(len(CORNERS)))
        outline = _outline(rng, list(CORNERS.values())[kind], size, shrink)
        trial = cv2.fillPoly(owner.copy(), [outline], len(kinds) + 1)
        shown = np.bincount(trial.ravel(), minlength=len(kinds) + 2)[1:]
        if (shown[:-1] >= _LEAST_SHOWN * np.array(areas)).all():
            owner, kinds, areas = trial, [*kinds, kind], [*areas, shown[-1]]

    hues = rng.permutation(np.linspace(0, 180, count + 1, endpoint=False)) + rng.uniform(0, 180)
    hsv = np.column_stack([hues % 180, rng.uniform(120, 255, (count + 1, 2))])
    hsv[0, 2] = rng.uniform(10, 70)  # a dark background
    colours = cv2.cvtColor(hsv.astype(np.uint8)[None], cv2.COLOR_HSV2RGB)[0]
    picture = (colours[owner] + rng.integers(-8, 9, (size, size, 3))).clip(0, 255).astype(np.uint8)

    shapes = []
    for number, kind in enumerate(kinds, 1):
        (rle,) = masks.encode(np.ascontiguousarray(number == owner.T)[None])
        box, area = masks.box_and_area(rle, (size, size))
        shapes.append(
            {"category_id": kind + 1, "segmentation": rle, "bbox": box, "area": area, "iscrowd": 0}
        )
    return picture, shapes


def _outline(rng: np.random.Generator, corners: int, size: int, shrink: float) -> np.ndarray:
    radius = rng.uniform(0.13, 0.22) * size * shrink * (1 + 2 / corners**2)
    angles = 2 * np.pi * (np.arange(corners) + 0.5) / corners + np.pi / 2 + rng.uniform(-0.3, 0.3)
    centre = rng.uniform(0.8 * radius, size - 0.8 * radius, 2)
    return (
        (centre + radius * np.column_stack([np.cos(angles), np.sin(angles)])).round().astype("i4")
    )
