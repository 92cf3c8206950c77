"""Classification. A prediction is the five likeliest classes, as (position, chance) pairs."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.structures import BaseDataElement
from PIL import Image

from sage.data.batch import Example
from sage.data.generated import write_classes
from sage.data.sample import Classes, Sample
from sage.data.warp import ImageSettings, Warp
from sage.metrics import per_class
from sage.tasks.base import Look, Task
from sage.tasks.drawing import draw_captions

Ranking = list[tuple[int, float]]


class ClassifyTask(Task):
    head_type = "classify"
    head_settings = {}
    headline = ("top1", "top5")
    fits = ("long", "short")
    outputs = {"chances": "[batch, classes]"}

    def generate(self, root: Path, train: int, val: int, size: int, crowded: bool = False) -> None:
        write_classes(root, train, val, size)

    def targets(self, sample: Sample, view: Warp, classes: Classes) -> tuple[dict, dict]:
        return {}, {"label": np.array(sample.label)}

    def views(self, settings: ImageSettings, sample: Sample, size: tuple[int, int]) -> list[Warp]:
        return [Warp.centred(size, settings)]

    def decode(
        self, looks: Sequence[Look], sample: Sample, classes: Classes, threshold: float
    ) -> Ranking:
        chances = looks[0].outputs["chances"].cpu().numpy()
        return [(int(k), float(chances[k])) for k in np.argsort(-chances, kind="stable")[:5]]

    def score(
        self, samples: Sequence[Sample], found: Mapping[int | str, Any], classes: Classes
    ) -> dict[str, float]:
        right = np.array([[label == s.label for label, _ in found[s.id]] for s in samples])
        labels = np.array([sample.label for sample in samples])
        counts, hits = (np.bincount(labels, w, len(classes)) for w in (None, right[:, 0]))
        metrics = {"top1": float(right[:, 0].mean()), "top5": float(right.any(1).mean())}
        return metrics | per_class("top1", classes.names, hits / np.where(counts, counts, np.nan))

    def truth(self, sample: Sample, classes: Classes) -> Ranking:
        assert sample.label is not None
        return [(sample.label, 1.0)]

    def data_sample(self, prediction: Ranking, classes: Classes, size: tuple[int, int]) -> Any:
        labels, scores = zip(*prediction, strict=True)
        return BaseDataElement(
            pred_label=torch.tensor(labels[:1]),
            top_labels=torch.tensor(labels),
            top_scores=torch.tensor(scores),
            label_names=[classes.names[label] for label in labels],
        )

    def framing(self, settings: ImageSettings) -> str:
        return super().framing(settings).replace("squares", "the central square")

    def results(self, prediction: Ranking, classes: Classes) -> list[dict[str, Any]]:
        return [
            {"category_id": classes.ids[k], "category_name": classes.names[k], "score": round(p, 6)}
            for k, p in prediction
        ]

    def draw(self, image: np.ndarray, prediction: Ranking, classes: Classes) -> Image.Image:
        return draw_captions(image, [f"{classes.names[k]} {p:.2f}" for k, p in prediction[:3]])

    def draw_example(self, example: Example, classes: Classes) -> Image.Image:
        return draw_captions(example.image, [classes.names[example.targets["label"]]])
