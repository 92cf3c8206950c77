"""What a general recipe leaves to the run: settings that suit the device and the dataset."""

import math
from typing import Any

import numpy as np

from sage.data.split import Split
from sage.data.warp import CANVAS_MULTIPLE, round_up
from sage.device import Device
from sage.engine.recipe import Recipe
from sage.models.sizes import SIZES
from sage.tasks import get_task

LARGE_MEMORY_GIB = 20
OBJECT_SIDE = 32
"""In pixels on the canvas: what a middling object should measure, if the image has the detail."""
SPECK_SIDE = 6
"""Where it would measure less, images are cropped at their own resolution instead of shrunk."""
MOST_QUERIES = 900
GIB_A_MEGAPIXEL = {"tiny": 1, "s": 3.5, "b": 6.5, "l": 10}
"""A step's activations in bfloat16, from benchmarks/step_size.py, rounded up."""


def choose(recipe: Recipe, train: Split, device: Device, devices: int) -> dict[str, Any]:
    """A value for each of the recipe's `automatic` settings, by dotted key."""
    cpu, roomy = not device.asynchronous, device.memory_gib() >= LARGE_MEMORY_GIB
    chosen: dict[str, Any] = {}

    def settle(key: str, value: Any, given: Any) -> Any:
        return chosen.setdefault(key, value) if key in recipe.automatic else given

    size = "b" if not cpu and roomy and len(train) >= 2000 else "s"
    size = settle("model.size", size, recipe.model.size)
    batch = round_up(4 if cpu else 16 if roomy and len(train) >= 5000 else 8, devices)
    batch = settle("train.batch", batch, recipe.train.batch)
    epoch = len(train) / batch
    steps = (
        min(max(12 * epoch, 400), 2000) if cpu else max(min(50 * epoch, 12 * epoch + 4000), 1000)
    )
    settle("train.steps", round_up(math.ceil(steps), 100), None)
    if "image.size" in recipe.automatic:
        chosen |= _framing(recipe, train, *((224, 384) if cpu else (384, 1024 if roomy else 640)))
    if "model.head.queries" in recipe.automatic:
        chosen |= _queries(train, SIZES[size].heads.get("query", {}).get("queries", 300))
    return chosen


def fitting_micro_batch(recipe: Recipe, device: Device) -> int:
    """With two fifths of the memory left for the weights, the optimiser and scoring."""
    each = (
        GIB_A_MEGAPIXEL[recipe.model.size]
        * recipe.image.size**2
        / 2**20
        * device.dtype.itemsize
        / 2
    )
    return max(int(0.6 * device.memory_gib() / each), 1)


def _framing(recipe: Recipe, train: Split, least: int, most: int) -> dict[str, Any]:
    sides = train.sizes.min(1) if recipe.image.fit == "short" else train.sizes.max(1)
    own, boxes = float(np.median(sides)), train.objects.boxes
    if get_task(recipe.task).finds_boxes:
        share = np.median(np.sqrt((boxes[:, 2:] - boxes[:, :2]).prod(1)) / sides[train.owners])
        if share * most < SPECK_SIDE and own > 2 * most and "image.fit" in recipe.automatic:
            return {"image.size": most, "image.fit": "none"}
        wanted = min(OBJECT_SIDE / share, own)
    else:
        wanted = min(own, least * 4 / 3)
    return {"image.size": round_up(round(min(max(wanted, least), most)), CANVAS_MULTIPLE)}


def _queries(train: Split, usual: int) -> dict[str, Any]:
    """Room for the objects of all but the most crowded images."""
    crowded = 1.25 * np.quantile(np.bincount(train.owners, minlength=len(train)), 0.99)
    count = min(round_up(math.ceil(crowded), 50), MOST_QUERIES)
    return {"model.head.queries": count} if crowded > usual else {}
