"""COCO's keypoint files, with any skeleton."""

from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from sage.data.formats import coco
from sage.data.formats.shapes import class_name, reading
from sage.data.formats.skeletons import with_skeleton
from sage.data.sample import Classes, Objects
from sage.errors import SageError, some


class KeypointFile(coco.CocoFile):
    word = "keypoints"

    def describe(self, classes: Classes) -> Classes:
        posed = [
            c
            for c in self.categories
            if c.get("keypoints") and class_name(c["name"]) in classes.names
        ]
        skeletons = {tuple(map(str, category["keypoints"])) for category in posed}
        if not skeletons:
            raise SageError(f"{self.path} has no keypoints. For boxes, use the 'detect' recipe.")
        if len(skeletons) > 1:
            kinds = some([category["name"] for category in posed])
            raise SageError(
                f"In {self.path}, {kinds} have different keypoints. Train one model each."
            )
        (names,) = skeletons
        edges = np.array(posed[0].get("skeleton") or [], int).reshape(-1, 2)
        edges -= edges.min(initial=1) > 0  # COCO counts from 1, and some tools from 0
        classes = with_skeleton(classes, names)
        sigmas = posed[0].get("sigmas") or classes.sigmas
        if edges.max(initial=0) >= len(names) or len(sigmas) != len(names):
            raise ValueError(f"its skeleton or sigmas do not fit its {len(names)} keypoints")
        skeleton = tuple((a, b) for a, b in edges.tolist())
        return replace(classes, skeleton=skeleton, sigmas=tuple(map(float, sigmas)))

    def check(self, classes: Classes) -> None:
        if (names := self.describe(classes).keypoints) != classes.keypoints:
            raise SageError(
                f"{self.path} has the keypoints {some(names)}, not {some(classes.keypoints)}."
            )

    def add_to(self, objects: Objects, classes: Classes) -> None:
        count = len(classes.keypoints)
        objects.keypoints = np.zeros((len(objects), count, 3))
        with reading(self.path, "an object"):
            for row, entry in enumerate(self.annotations):
                if values := msgspec.json.decode(entry.keypoints):
                    objects.keypoints[row] = parse_keypoints(values, count)


def parse_keypoints(values: Any, count: int) -> np.ndarray:
    points = np.array(values, float)
    if points.size != 3 * count or not np.isfinite(points).all():
        raise ValueError(f"its keypoints are not {count} times x, y and visibility")
    return points.reshape(count, 3)
