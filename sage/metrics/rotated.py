"""Average precision of rotated boxes, by Pascal VOC 2007's eleven points, as DIOR-R is scored."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import torch

from sage.data.sample import Objects, Sample
from sage.data.targets import rotated_boxes
from sage.metrics import per_class
from sage.ops.rotated import rotated_iou

THRESHOLDS = {"rotated_ap50": 0.5, "rotated_ap75": 0.75}


def rotated_metrics(
    samples: Iterable[Sample], found: Mapping[int | str, Objects], names: Sequence[str]
) -> dict[str, float]:
    """A "difficult" object need not be found, and finding it is no mistake."""
    wanted = np.zeros(len(names))
    rows: list[np.ndarray] = [np.zeros((0, 2 + len(THRESHOLDS)))]
    for sample in samples:
        truth, guess = sample.objects, found.get(sample.id)
        assert truth is not None
        wanted += np.bincount(truth.labels[~truth.uncounted], minlength=len(names))
        if guess is not None and guess.scores is not None:
            order = np.argsort(-guess.scores, kind="stable")
            outcomes = _outcomes(truth, guess[order])
            rows.append(np.column_stack([guess.labels[order], guess.scores[order], *outcomes]))
    table = np.concatenate(rows)
    table = table[np.argsort(-table[:, 1], kind="stable")]
    labelled = np.flatnonzero(wanted).tolist()
    scores = {
        name: [_eleven_points(table[table[:, 0] == k, 2 + column], wanted[k]) for k in labelled]
        for column, name in enumerate(THRESHOLDS)
    }
    means = {name: float(np.mean(values or 0)) for name, values in scores.items()}
    return means | per_class("rotated_ap50", [names[k] for k in labelled], scores["rotated_ap50"])


def _outcomes(truth: Objects, guess: Objects) -> list[np.ndarray]:
    """At each threshold and for each guess, best first: 1 right, 0 wrong, NaN not counted."""
    assert truth.corners is not None and guess.corners is not None
    # Only the pairs of one class whose upright boxes touch can overlap.
    low, high = guess.boxes[:, None, :2], guess.boxes[:, None, 2:]
    near = (low < truth.boxes[:, 2:]).all(2) & (high > truth.boxes[:, :2]).all(2)
    rows, columns = np.nonzero(near & (guess.labels[:, None] == truth.labels))
    pairs = rotated_boxes(guess.corners)[rows], rotated_boxes(truth.corners)[columns]
    iou = np.zeros((len(guess), len(truth) + 1))
    iou[rows, columns] = rotated_iou(*map(torch.from_numpy, pairs)).numpy()

    nearest, outcomes = iou.argmax(1), []
    for threshold in THRESHOLDS.values():
        hits, outcome = np.flatnonzero(iou.max(1) >= threshold), np.zeros(len(guess))
        outcome[hits[np.unique(nearest[hits], return_index=True)[1]]] = 1
        outcome[hits[truth.uncounted[nearest[hits]]]] = np.nan
        outcomes.append(outcome)
    return outcomes


def _eleven_points(outcomes: np.ndarray, wanted: float) -> float:
    right = outcomes[~np.isnan(outcomes)].cumsum()
    precision = right / np.arange(1, len(right) + 1)
    return float(np.mean([precision[10 * right >= t * wanted].max(initial=0) for t in range(11)]))
