"""Hungarian matching, on the host."""

import numpy as np
from scipy.optimize import linear_sum_assignment

UNMATCHED = -1
FORBIDDEN = 1e6
"""A cost so high that its pair is matched only when nothing else is left."""


def assign(costs: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Give each object its own query, at the least total cost.

    `costs` is [images, outputs, slots, queries], and an image's objects fill its first `counts`
    slots. Returns each slot's query, or UNMATCHED, as [images, outputs, slots].
    """
    # SciPy raises on NaN. The loss of such a step is NaN too, and the step is skipped there.
    if not np.isfinite(costs).all():
        costs = np.nan_to_num(costs, nan=FORBIDDEN, posinf=FORBIDDEN, neginf=FORBIDDEN)
    matches = np.full(costs.shape[:3], UNMATCHED, np.int64)
    for image, output in np.ndindex(costs.shape[:2]):
        slots, queries = linear_sum_assignment(costs[image, output, : counts[image]])
        matches[image, output, slots] = queries
    return matches
