"""The usual scores of salient and camouflaged object detection.

A prediction has 256 levels, so every score but weighted F follows from a few histograms.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

BETA_SQUARED = 0.3
HARD_SHARE = 0.3
_LEVELS = np.arange(256)
_EPS = np.spacing(1)


@dataclass
class Scores:
    """One image's."""

    values: dict[str, float]
    curves: np.ndarray  # [4, 256]: precision, recall, F and E at each threshold from 0 to 255
    contrast: float | None = None  # between the object's colour and the background's


def score_image(levels: np.ndarray, truth: np.ndarray, image: np.ndarray | None = None) -> Scores:
    """`levels` is the [H, W] uint8 prediction, `truth` is bool, and `image` is RGB."""
    quadrants = _quadrant_histograms(levels, truth)
    counts = quadrants.sum(0)  # [background or object, level]
    used = np.flatnonzero(counts.sum(0))[[0, -1]] / 255
    worth = _LEVELS / 255 if used[0] == used[1] else (_LEVELS / 255 - used[0]) / (used[1] - used[0])
    worth = worth.clip(0, 1)

    adaptive = min(2 * (counts.sum(0) @ worth) / truth.size, 1)
    cuts = np.vstack(
        [(worth * 255).astype(int) >= _LEVELS[:, None], worth >= adaptive, _LEVELS > 127]
    )
    false, true = counts @ cuts.T
    positives = counts[1].sum()
    precision, recall = true / (true + false).clip(min=1), true / max(positives, 1)
    f = (1 + BETA_SQUARED) * precision * recall / (BETA_SQUARED * precision + recall).clip(min=_EPS)
    e = _enhanced_alignment(true, false, positives, truth.size)
    both_empty, guess = positives + false[-1] == 0, levels > 127
    values = {
        "s_measure": _structure(quadrants, worth),
        "weighted_f": _weighted_f(levels, worth, truth),
        "mae": (counts[0] @ worth + counts[1] @ (1 - worth)) / truth.size,
        "adaptive_e": e[256],
        "adaptive_f": f[256],
        "f_beta": 1 if both_empty else f[-1],
        "miou": 1 if both_empty else true[-1] / (positives + false[-1]),
        "location_iou": _location_iou(guess, truth),
        "boundary_iou": _boundary_iou(guess, truth),
    }
    contrast = None if image is None else _contrast(image, truth)
    return Scores(values, np.stack([precision, recall, f, e])[:, :256], contrast)


def saliency_metrics(scores: Sequence[Scores]) -> dict[str, float]:
    """Means over images and, where there are images, over the 30% of least contrast."""
    metrics = _means(scores)
    if ranked := sorted(
        (s for s in scores if s.contrast is not None), key=lambda s: s.contrast or 0
    ):
        hard = _means(ranked[: max(round(HARD_SHARE * len(ranked)), 1)])
        metrics |= {f"top30_{name}": value for name, value in hard.items()}
    return metrics


def mean_curves(scores: Sequence[Scores]) -> np.ndarray:
    return np.mean([image.curves for image in scores], 0)


def _means(scores: Sequence[Scores]) -> dict[str, float]:
    metrics = {name: np.mean([s.values[name] for s in scores]) for name in scores[0].values}
    _, _, f, e = mean_curves(scores)
    metrics |= {"e_measure": e.mean(), "max_e": e.max(), "mean_f": f.mean(), "max_f": f.max()}
    return {name: float(value) for name, value in metrics.items()}


def _quadrant_histograms(levels: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """[4, 2, 256], for the parts around the object's centroid."""
    inside = truth.view(np.uint8)
    moments = cv2.moments(inside)
    x, y = (round(moments[key] / max(moments["m00"], 1)) + 1 for key in ("m10", "m01"))
    keys = inside.astype(np.uint16) << 8 | levels
    parts = keys[:y, :x], keys[:y, x:], keys[y:, :x], keys[y:, x:]
    return np.array([np.bincount(part.ravel(), minlength=512) for part in parts]).reshape(4, 2, 256)


def _spread(counts: np.ndarray, values: np.ndarray) -> tuple[float, float]:
    """The mean, and the sum of squares around it."""
    mean = counts @ values / counts.sum()
    return mean, counts @ np.square(values - mean) * (np.count_nonzero(counts) > 1)


def _structure(quadrants: np.ndarray, worth: np.ndarray) -> float:
    counts, total = quadrants.sum(0), quadrants.sum()
    rightness = 1 - worth, worth
    if not counts.sum(1).all():
        return float(
            sum(part @ right for part, right in zip(counts, rightness, strict=True)) / total
        )
    objects = 0.0
    for part, right in zip(counts, rightness, strict=True):
        mean, squares = _spread(part, right)
        deviation = np.sqrt(squares / max(part.sum() - 1, 1))
        objects += part.sum() * 2 * mean / (mean**2 + 1 + deviation)
    regions = sum(part.sum() * _similarity(part, worth) for part in quadrants if part.any())
    return max((objects + regions) / (2 * total), 0)


def _similarity(counts: np.ndarray, worth: np.ndarray) -> float:
    guess, guess_squares = _spread(counts.sum(0), worth)
    truth, truth_squares = _spread(counts.sum(1), np.arange(2))
    products = counts[1] @ (worth - guess) if guess_squares and truth_squares else 0
    scale = (guess**2 + truth**2) * (guess_squares + truth_squares)
    return 4 * guess * truth * products / scale if scale else 1


def _enhanced_alignment(
    true: np.ndarray, false: np.ndarray, positives: int, size: int
) -> np.ndarray:
    guessed = true + false
    if positives in (0, size):
        return (guessed if positives else size - guessed) / max(size - 1, 1)
    kinds = (1, 1, true), (1, 0, false), (0, 1, positives - true), (0, 0, size - positives - false)
    total = np.zeros(len(true))
    for guess, truth, count in kinds:
        a, b = guess - guessed / size, truth - positives / size
        total += count * np.square(1 + 2 * a * b / (a**2 + b**2)) / 4
    return total / (size - 1)


# Nearest first, and between equals the one that SciPy's distance transform takes.
_NEARBY = np.array(sorted((x * x + y * y, x, y) for x in range(-4, 5) for y in range(-4, 5))[1:61])[
    :, 1:
]
_BLUR = cv2.getGaussianKernel(7, 5)


def _weighted_f(levels: np.ndarray, worth: np.ndarray, truth: np.ndarray) -> float:
    if not truth.any():
        return 0.0
    distance = cv2.distanceTransform((~truth).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    guess = cv2.LUT(levels, worth.astype(np.float32))
    false = (guess * (2 - np.exp(distance * np.float32(np.log(0.5) / 5))) * ~truth).sum(dtype=float)

    # A background pixel takes its nearest object pixel's error, which is then blurred. That is
    # read on the object alone, so only a band of the blur's reach around it needs the search.
    x, y, width, height = cv2.boundingRect(truth.view(np.uint8))
    window = np.s_[max(y - 3, 0) : y + height + 3, max(x - 3, 0) : x + width + 3]
    inside, errors = np.pad(truth[window], 4), np.pad(1 - guess[window], 4)
    band = np.flatnonzero(np.pad((distance[window] < 4.3) & ~truth[window], 4))
    offsets = _NEARBY[:, 1] * inside.shape[1] + _NEARBY[:, 0]
    nearest = inside.ravel()[band[:, None] + offsets].argmax(1)
    errors.ravel()[band] = errors.ravel()[band + offsets[nearest]]
    blurred = cv2.sepFilter2D(errors, -1, _BLUR, _BLUR)

    positives = np.count_nonzero(inside)
    true = positives - (np.minimum(errors, blurred) * inside).sum(dtype=float)
    recall, precision = true / positives, true / (true + false + _EPS)
    return 2 * recall * precision / (recall + precision + _EPS)


def _location_iou(guess: np.ndarray, truth: np.ndarray) -> float:
    a, b = (np.array(cv2.boundingRect(mask.view(np.uint8))) for mask in (guess, truth))
    sides = np.minimum(a[:2] + a[2:], b[:2] + b[2:]) - np.maximum(a[:2], b[:2])
    overlap = sides.clip(min=0).prod()
    union = a[2:].prod() + b[2:].prod() - overlap
    return overlap / union if union else 1


def _boundary_iou(guess: np.ndarray, truth: np.ndarray) -> float:
    side = 2 * max(round(0.02 * np.hypot(*truth.shape)), 1) + 1
    square = np.ones((side, side), np.uint8)
    a, b = (m & (cv2.erode(m.view(np.uint8), square, borderValue=0) == 0) for m in (guess, truth))
    union = np.count_nonzero(a | b)
    return np.count_nonzero(a & b) / union if union else 1


def _contrast(image: np.ndarray, truth: np.ndarray) -> float | None:
    if truth.all() or not truth.any():
        return None
    lab = cv2.cvtColor(image.astype(np.float32) / 255, cv2.COLOR_RGB2Lab)
    return ciede2000(*(cv2.mean(lab, part.view(np.uint8))[:3] for part in (truth, ~truth)))


def ciede2000(first: Sequence[float], second: Sequence[float]) -> float:
    """The CIE's 2000 difference between two Lab colours."""

    def saturating(chroma: float) -> float:
        return np.sqrt(chroma**7 / (chroma**7 + 25**7))

    def cos(degrees: float) -> float:
        return np.cos(np.radians(degrees))

    lightness, a, b = np.array([first, second], float).T
    colours = a * (1.5 - saturating(np.hypot(a, b).mean()) / 2) + 1j * b
    chromas, turn = np.abs(colours), np.angle(colours[1] * colours[0].conjugate())
    chroma, hue = chromas.mean(), np.degrees(np.angle(colours[0]) + turn / 2) % 360
    grey = np.square(lightness.mean() - 50)
    waves = 1 - 0.17 * cos(hue - 30) + 0.24 * cos(2 * hue) + 0.32 * cos(3 * hue + 6)
    waves -= 0.2 * cos(4 * hue - 63)
    light = (lightness[1] - lightness[0]) / (1 + 0.015 * grey / np.sqrt(20 + grey))
    vivid = (chromas[1] - chromas[0]) / (1 + 0.045 * chroma)
    tint = 2 * np.sqrt(chromas.prod()) * np.sin(turn / 2) / (1 + 0.015 * chroma * waves)
    blue = -2 * saturating(chroma) * cos(90 - 60 * np.exp(-np.square((hue - 275) / 25)))
    return float(np.sqrt(light**2 + vivid**2 + tint**2 + blue * vivid * tint))
