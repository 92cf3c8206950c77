"""Semantic segmentation's scores, from one confusion matrix that is counted in integers."""

from collections.abc import Iterable, Sequence

import numpy as np

from sage.metrics import per_class

Confusion = tuple[np.ndarray, np.ndarray]
"""The matrix's cells that are not 0, as flat positions and counts."""


def confusion(truth: np.ndarray, guess: np.ndarray, classes: int) -> Confusion:
    """Both are maps of class positions. Where `truth` is -1, nothing is counted; where `guess`
    is, the pixel is wrong, and goes into one more column."""
    known = truth >= 0
    counts = np.bincount(
        truth[known].astype(np.int64) * (classes + 1) + guess[known] % (classes + 1)
    )
    return np.flatnonzero(counts), counts[counts > 0]


def pixel_metrics(parts: Iterable[Confusion], names: Sequence[str]) -> dict[str, float]:
    """A class that is neither labelled nor predicted anywhere is left out of the means."""
    matrix = np.zeros((len(names), len(names) + 1), np.int64)
    for cells, counts in parts:
        matrix.flat[cells] += counts
    right, labelled = matrix.diagonal(), matrix.sum(1)
    union = labelled + matrix.sum(0)[:-1] - right
    return {
        "miou": _mean_ratio(right, union),
        "mean_accuracy": _mean_ratio(right, labelled),
        "pixel_accuracy": float(right.sum() / max(labelled.sum(), 1)),
    } | per_class("iou", names, right / np.where(union > 0, union, np.nan))


def _mean_ratio(part: np.ndarray, whole: np.ndarray) -> float:
    return float((part[whole > 0] / whole[whole > 0]).mean()) if whole.any() else 0.0
