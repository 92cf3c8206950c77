"""What is known of keypoints from their names."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import pairwise

from sage.data.sample import Classes

_PAIRED = {"eye": 25, "ear": 35, "shoulder": 79, "elbow": 72, "wrist": 62}
_PAIRED |= {"hip": 107, "knee": 87, "ankle": 89}
PERSON_SIGMAS = {"nose": 0.026} | {
    f"{side}_{part}": sigma / 1000 for part, sigma in _PAIRED.items() for side in ("left", "right")
}
"""COCO's keypoints, in its order."""
OTHER_SIGMA = 0.05

_PERSON_CHAINS = ((3, 1, 0, 2, 4), (9, 7, 5, 6, 8, 10), (15, 13, 11, 12, 14, 16), (5, 11), (6, 12))
_SIDE = re.compile(r"left|right|(?<![a-z])[lr](?![a-z])")
_OTHER_SIDE = {"left": "right", "right": "left", "l": "r", "r": "l"}


def with_skeleton(classes: Classes, keypoints: Sequence[str]) -> Classes:
    """With these keypoints, their usual sigmas and, for COCO's person, its limbs."""
    chains = _PERSON_CHAINS if [*keypoints] == [*PERSON_SIGMAS] else ()
    return replace(
        classes,
        keypoints=tuple(keypoints),
        skeleton=tuple(limb for chain in chains for limb in pairwise(chain)),
        sigmas=tuple(PERSON_SIGMAS.get(name, OTHER_SIGMA) for name in keypoints),
    )


def mirrored(classes: Classes) -> list[int] | None:
    """For each keypoint, the one that it becomes in a mirror; None if nothing tells."""
    return mirror_order(classes.keypoints) or list(classes.mirror) or None


@cache
def mirror_order(names: tuple[str, ...]) -> list[int] | None:
    plain = [
        re.sub(r"(?<=[A-Za-z])(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", n).lower() for n in names
    ]
    swapped = [_SIDE.sub(lambda side: _OTHER_SIDE[side[0]], name) for name in plain]
    if swapped == plain or sorted(swapped) != sorted(set(plain)):
        return None
    return [plain.index(name) for name in swapped]
