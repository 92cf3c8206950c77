"""What training will see of a dataset, in numbers."""

from typing import Any

import numpy as np

from sage.data.needs import NEEDS
from sage.data.split import Dataset, Split

SIZES = {"small": (0, 32), "medium": (32, 96), "large": (96, np.inf)}
"""COCO's ranges of the square root of an object's area, here its box's, in pixels."""


def summarise(dataset: Dataset, need: str) -> dict[str, Any]:
    """Plain data. For label maps, an "object" is a class that a map shows."""
    names = dataset.classes.names
    return {
        "format": dataset.format,
        "classes": list(names),
        "ids": list(dataset.classes.ids),
        "keypoints": list(dataset.classes.keypoints),
        "splits": {use: _split(split, need, names) for use, split in dataset.splits.items()},
        "problems": dataset.notes,
    }


def _split(split: Split, need: str, names: tuple[str, ...]) -> dict[str, Any]:
    learned = split.keeping(NEEDS[need].learned(split.objects))
    labels = np.concatenate([learned.objects.labels, split.labels[split.labels >= 0]])
    summary = {
        "images": len(split),
        "objects": len(labels),
        "per_class": dict(
            zip(names, np.bincount(labels, minlength=len(names)).tolist(), strict=True)
        ),
        "median_image_size": np.median(split.sizes, 0).astype(int).tolist(),
    }
    if split.objects.crowd is not None:  # boxes, as opposed to label maps or whole images
        counts, boxes = np.bincount(learned.owners, minlength=len(split)), learned.objects.boxes
        sides = np.sqrt((boxes[:, 2:] - boxes[:, :2]).prod(1))
        summary |= {
            "images_without_objects": int((counts == 0).sum()),
            "most_objects_in_an_image": int(counts.max()),
            "median_object_size": round(float(np.median(sides)), 1),
            "object_sizes": {
                name: int(((low <= sides) & (sides < high)).sum())
                for name, (low, high) in SIZES.items()
            },
        }
    return summary
