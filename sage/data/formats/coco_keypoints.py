"""COCO's keypoint files, with any skeleton."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from sage.data.formats import coco
from sage.data.formats.layout import DataSettings
from sage.data.sample import Classes, Dataset, Objects
from sage.errors import SageError, some

_PAIRED = {
    "eye": 25,
    "ear": 35,
    "shoulder": 79,
    "elbow": 72,
    "wrist": 62,
    "hip": 107,
    "knee": 87,
    "ankle": 89,
}
PERSON_SIGMAS = {"nose": 0.026} | {
    f"{side}_{part}": sigma / 1000 for part, sigma in _PAIRED.items() for side in ("left", "right")
}
OTHER_SIGMA = 0.05


class KeypointFile(coco.CocoFile):
    word = "keypoints"

    def describe(self, classes: Classes) -> Classes:
        posed = [
            c for c in self.categories if c.get("keypoints") and str(c["name"]) in classes.names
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
        sigmas = posed[0].get("sigmas") or [PERSON_SIGMAS.get(name, OTHER_SIGMA) for name in names]
        if edges.max(initial=0) >= len(names) or len(sigmas) != len(names):
            raise ValueError(f"its skeleton or sigmas do not fit its {len(names)} keypoints")
        skeleton = tuple((a, b) for a, b in edges.tolist())
        return replace(
            classes, keypoints=names, skeleton=skeleton, sigmas=tuple(map(float, sigmas))
        )

    def check(self, classes: Classes) -> None:
        if (names := self.describe(classes).keypoints) != classes.keypoints:
            raise SageError(
                f"{self.path} has the keypoints {some(names)}, not {some(classes.keypoints)}."
            )

    def add_to(self, objects: Objects, entries: list[dict], classes: Classes) -> None:
        count = len(classes.keypoints)
        rows = [
            parse_keypoints(entry.get("keypoints") or [0] * 3 * count, count) for entry in entries
        ]
        objects.keypoints = np.array(rows).reshape(-1, count, 3)


def parse_keypoints(values: list, count: int) -> np.ndarray:
    points = np.array(values, float)
    if points.size != 3 * count or not np.isfinite(points).all():
        raise ValueError(f"its keypoints are not {count} times x, y and visibility")
    return points.reshape(count, 3)


def read_folder(root: Path, settings: DataSettings, classes: Classes | None) -> Dataset:
    return coco.read_folder(root, settings, classes, KeypointFile)
