"""The connectivity rate of circuit boards and other thin structures. Class 0 is the background."""

from collections.abc import Iterable

import numpy as np

from sage.ops.connectivity import Connections


def connections(truth: np.ndarray, guess: np.ndarray) -> Connections:
    """From maps of class positions. Ignored pixels, at -1, are taken out of both."""
    return Connections(truth > 0, (guess > 0) & (truth >= 0))


def tally(links: Connections) -> np.ndarray:
    overlap, union = (links.truth & links.guess).sum(), (links.truth | links.guess).sum()
    return np.array([links.count, links.disconnections, links.wrong_connections, overlap, union])


def connectivity_metrics(tallies: Iterable[np.ndarray]) -> dict[str, float]:
    """`cr` is the sum of the two kinds of fault, each per labelled region; it can exceed 1."""
    regions, disconnections, wrong, overlap, union = np.sum(list(tallies), 0).tolist()
    rate = (disconnections + wrong) / max(regions, 1)
    return {
        "ccr": max(1 - rate, 0.0),
        "cr": rate,
        "disconnections": disconnections / max(regions, 1),
        "wrong_connections": wrong / max(regions, 1),
        "conductor_iou": overlap / union if union else 1.0,
    }
