"""Scoring a folder of grey maps. It avoids torch, whose import would take most of the time."""

from pathlib import Path

import cv2
import numpy as np

from sage.data.formats.binary_masks import read_grey, read_mask
from sage.data.formats.label_maps import paired_results
from sage.data.images import find_images, read_image
from sage.data.parallel import in_parallel
from sage.data.sample import Sample
from sage.errors import SageError
from sage.files import replacing
from sage.metrics.saliency import Scores, mean_curves, saliency_metrics, score_image

CURVES_HEADER = "threshold,precision,recall,f,e"


def score_folders(
    truth: Path, predictions: Path, images: Path | None = None, curves: Path | None = None
) -> dict[str, float]:
    """With `images`, the hard subset is scored too. `curves` is a CSV file to write."""
    if (
        curves is not None
        and curves.exists()
        and CURVES_HEADER.encode() not in curves.read_bytes()[:64]
    ):
        raise SageError(f"{curves} exists and is not a file of curves.")
    photos = {path.stem: path for path in find_images(images)} if images else {}

    def score(pair: tuple[Path, Path]) -> Scores:
        mask, levels, image = read_mask(pair[0]) > 128, read_grey(pair[1]), None
        size = mask.shape[1], mask.shape[0]
        if levels.shape != mask.shape:  # as the usual toolboxes do
            levels = cv2.resize(levels, size)
        if images is not None:
            if pair[1].stem not in photos:
                raise SageError(f"{images} has no image for {pair[0].name}.")
            image = read_image(Sample(photos[pair[1].stem], 0, size))
        return score_image(levels, mask, image)

    scores = in_parallel(score, paired_results(truth, predictions, lossy=True))
    if curves is not None:
        table = np.column_stack([np.arange(256), mean_curves(scores).T])
        with replacing(curves) as draft:
            np.savetxt(draft, table, "%.6g", ",", header=CURVES_HEADER, comments="")
    return saliency_metrics(scores)
