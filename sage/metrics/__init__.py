"""Scores, as fractions from 0 to 1."""

from collections.abc import Iterable, Sequence
from math import isnan


def per_class(metric: str, names: Sequence[str], values: Iterable[float]) -> dict[str, float]:
    """Keyed as "iou/sky". A class whose value is NaN has nothing to measure, and is left out."""
    pairs = zip(names, map(float, values), strict=True)
    return {f"{metric}/{name}": value for name, value in pairs if not isnan(value)}
