"""Panoptic quality, by the rules of COCO's panoptic challenge."""

from collections.abc import Iterable

import numpy as np

from sage.data.sample import Classes
from sage.metrics import per_class


def tally(
    truth: np.ndarray,
    labels: np.ndarray,
    crowd: np.ndarray,
    guess: np.ndarray,
    guessed_labels: np.ndarray,
    classes: int,
) -> np.ndarray:
    """[4, classes] for one image: the matches' summed IoU, matches, false alarms and misses.

    `truth` and `guess` are maps of positions in their labels, with -1 for no segment.
    """
    shape = len(labels) + 1, len(guessed_labels) + 1
    cells = (truth.astype(np.int64) + 1) * shape[1] + guess + 1
    joint = np.bincount(cells.ravel(), minlength=shape[0] * shape[1]).reshape(shape)
    overlap, on_void = joint[1:, 1:], joint[0, 1:]
    true_areas, areas = joint[1:].sum(1), joint[:, 1:].sum(0)

    alike = labels[:, None] == guessed_labels
    iou = overlap / (true_areas[:, None] + areas - on_void - overlap).clip(min=1)
    matched = alike & ~crowd[:, None] & (iou > 0.5)
    excused = on_void + (overlap * (alike & crowd[:, None])).sum(0) > areas / 2
    false = ~matched.any(0) & ~excused & (areas > 0)
    missed = ~matched.any(1) & ~crowd & (true_areas > 0)
    return np.stack(
        [
            np.bincount(labels, (iou * matched).sum(1), classes),
            np.bincount(labels, matched.any(1), classes),
            np.bincount(guessed_labels, false, classes),
            np.bincount(labels, missed, classes),
        ]
    )


def panoptic_metrics(tallies: Iterable[np.ndarray], classes: Classes) -> dict[str, float]:
    iou, matches, false, missed = np.sum(list(tallies), 0)
    count = matches + (false + missed) / 2
    seen, is_stuff = count > 0, np.isin(np.arange(len(count)), classes.stuff)
    quality = iou / count.clip(min=0.5)
    means = {
        "pq": quality[seen],
        "sq": (iou / matches.clip(min=1))[seen],
        "rq": (matches / count.clip(min=0.5))[seen],
        "pq_things": quality[seen & ~is_stuff],
        "pq_stuff": quality[seen & is_stuff],
    }
    metrics = {"pq": 0.0} | {name: float(part.mean()) for name, part in means.items() if len(part)}
    return metrics | per_class("pq", classes.names, np.where(seen, quality, np.nan))
