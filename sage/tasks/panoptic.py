"""Panoptic segmentation: every pixel gets a class, and every thing's pixels an instance."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from sage.data.formats import coco_panoptic
from sage.data.formats.label_maps import look_up
from sage.data.generated import write_panoptic
from sage.data.sample import Classes, Sample
from sage.data.targets import segment_targets
from sage.data.warp import MASK_STRIDE, Warp
from sage.metrics.panoptic import panoptic_metrics, tally
from sage.tasks.base import Look, Task
from sage.tasks.data_samples import pixel_data
from sage.tasks.drawing import draw_regions
from sage.tasks.maps import picture_logits, strips, to_host

LEAST_CHANCE = 0.25
TEMPERATURE = 0.06
LEAST_KEPT = 0.8


@dataclass
class Segments:
    map: np.ndarray  # [H, W] of positions in `labels`; -1 where no segment is
    labels: np.ndarray
    scores: np.ndarray


class PanopticTask(Task):
    head_settings = {"masks": True, "per_query": True}
    headline = ("pq",)
    ranks = True
    outputs = {
        "chances": "[batch, queries, classes]",
        "masks": "[batch, queries, height/4, width/4], from 0 to 1. A pixel goes to the query "
        f"whose mask times its best chance is highest, of those with a chance over {LEAST_CHANCE}.",
    }

    def generate(self, root: Path, train: int, val: int, size: int, crowded: bool = False) -> None:
        write_panoptic(root, train, val, size, crowded)

    def targets(self, sample: Sample, view: Warp, classes: Classes) -> tuple[dict, dict]:
        assert sample.objects is not None and sample.objects.crowd is not None
        segments = _true_segments(sample, view)
        crowds = np.append(sample.objects.crowd, True)[segments]
        return segment_targets(np.where(crowds, -1, segments), sample.objects.labels, view)

    def decode(
        self, looks: Sequence[Look], sample: Sample, classes: Classes, threshold: float
    ) -> Segments:
        warp, outputs = looks[0].view, looks[0].outputs
        sure = outputs["chances"].amax(-1) > LEAST_CHANCE
        chances, logits = outputs["chances"][sure], picture_logits(outputs["masks"], warp)[sure]
        if not len(chances):
            return Segments(np.full(warp.source[::-1], -1), np.zeros(0, int), np.zeros(0))
        owners, areas = _owners((chances / TEMPERATURE).softmax(-1).amax(-1), logits, warp)
        scores, labels = (tensor.cpu().numpy() for tensor in chances.max(-1))

        won = np.bincount(owners.ravel() + 1, minlength=len(labels) + 1)[1:]
        # The queries of one stuff class become one segment, so what they lose to each other counts.
        stuff = np.isin(labels, classes.stuff)
        kept = np.where(stuff, np.bincount(labels, won)[labels], won)
        queries = np.flatnonzero((won > 0) & (kept >= LEAST_KEPT * areas))
        queries = queries[np.argsort(-scores[queries], kind="stable")]
        keys = np.where(stuff[queries], -1 - labels[queries], queries)
        _, firsts, positions = np.unique(keys, return_index=True, return_inverse=True)
        renumbered = np.full(len(labels) + 1, -1, np.int32)
        renumbered[queries] = positions
        return Segments(renumbered[owners], labels[queries[firsts]], scores[queries[firsts]])

    def truth(self, sample: Sample, classes: Classes) -> Segments:
        assert sample.objects is not None
        return Segments(_true_segments(sample), sample.objects.labels, np.ones(len(sample.objects)))

    def summarise(self, sample: Sample, prediction: Segments, classes: Classes) -> np.ndarray:
        assert sample.objects is not None and sample.objects.crowd is not None
        truth = _true_segments(sample), sample.objects.labels, sample.objects.crowd
        return tally(*truth, prediction.map, prediction.labels, len(classes))

    def score(
        self, samples: Sequence[Sample], found: Mapping[int | str, Any], classes: Classes
    ) -> dict[str, float]:
        return panoptic_metrics((found[sample.id] for sample in samples), classes)

    def results(self, prediction: Segments, classes: Classes) -> list[dict[str, Any]]:
        areas = np.bincount(prediction.map.ravel() + 1)[1:].tolist()
        return [
            {
                "id": row + 1,
                "category_id": classes.ids[label],
                "category_name": classes.names[label],
                "area": areas[row],
                "score": round(float(prediction.scores[row]), 6),
            }
            for row, label in enumerate(prediction.labels)
        ]

    def data_sample(self, prediction: Segments, classes: Classes, size: tuple[int, int]) -> Any:
        """As MMDetection has it: a class, plus an instance's number times its offset."""
        from mmdet.structures import DetDataSample

        offset = max(1000, len(classes) + 1)
        numbers = np.arange(1, len(prediction.labels) + 1) * ~np.isin(
            prediction.labels, classes.stuff
        )
        values = np.append(prediction.labels + offset * numbers, len(classes))[prediction.map]
        return DetDataSample(
            pred_panoptic_seg=pixel_data(sem_seg=values), metainfo={"offset": offset}
        )

    def portable(self, outputs: dict[str, Tensor]) -> dict[str, Tensor]:
        return outputs | {"masks": outputs["masks"].sigmoid()}

    def label_map(self, prediction: Segments, classes: Classes) -> Image.Image:
        return coco_panoptic.segments_image(prediction.map + 1)

    def draw(self, image: np.ndarray, prediction: Segments, classes: Classes) -> Image.Image:
        return draw_regions(image, prediction.map, [classes.names[k] for k in prediction.labels])


def _owners(weights: Tensor, logits: Tensor, warp: Warp) -> tuple[np.ndarray, np.ndarray]:
    """The query that wins each pixel (-1 outside that one's mask), and the masks' areas."""
    parts, areas = [], torch.zeros_like(weights, dtype=torch.int64)
    for strip in strips(logits, warp, MASK_STRIDE):
        winners = (strip.sigmoid() * weights).argmax(-1, keepdim=True)
        parts.append(torch.where(strip.gather(-1, winners) > 0, winners, -1)[..., 0])
        areas += (strip > 0).sum((0, 1))
    return to_host(parts), areas.cpu().numpy()


def _true_segments(sample: Sample, warp: Warp | None = None) -> np.ndarray:
    """A map of positions in the sample's objects, or -1."""
    assert sample.label_map and sample.objects is not None and sample.objects.segments is not None
    ids = coco_panoptic.read_segments(sample.label_map)
    ids = ids if warp is None else warp.label_map(ids)
    return look_up(ids, sample.objects.segments, np.arange(len(sample.objects)), missing=-1)
