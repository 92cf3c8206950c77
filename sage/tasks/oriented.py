"""Detection of rotated boxes."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from sage.data.formats import rotated_results
from sage.data.generated import write_rotated
from sage.data.sample import Classes, Objects, Sample
from sage.data.settings import DataSettings
from sage.data.targets import rotated_targets
from sage.data.warp import ImageSettings, Warp
from sage.metrics.rotated import rotated_metrics
from sage.ops.rotated import corners
from sage.tasks.base import Look
from sage.tasks.objects import RANKED, FindingTask


class OrientedTask(FindingTask):
    head_settings = {"masks": False, "rotated": True}
    headline = ("rotated_ap50", "rotated_ap75")
    outputs = RANKED | {"polygons": "[batch, N, 4, 2]: corners, in fractions of the canvas"}

    def generate(self, root: Path, train: int, val: int, size: int, crowded: bool = False) -> None:
        write_rotated(root, train, val, size, crowded)

    def targets(self, sample: Sample, view: Warp, classes: Classes) -> tuple[dict, dict]:
        assert sample.objects is not None
        return rotated_targets(sample.objects, view), {}

    def views(self, settings: ImageSettings, sample: Sample, size: tuple[int, int]) -> list[Warp]:
        # Always a square: in fractions of any other canvas, angles would be bent.
        return [Warp.centred(size, settings)]

    def decode(
        self, looks: Sequence[Look], sample: Sample, classes: Classes, threshold: float
    ) -> Objects:
        warp, outputs = looks[0].view, {name: t.cpu() for name, t in looks[0].outputs.items()}
        points = warp.points_back(corners(outputs["boxes"]).numpy() * warp.canvas)
        found = Objects.from_corners(points, outputs["labels"].numpy())
        found.scores = outputs["scores"].numpy()
        found = found[np.argsort(-found.scores, kind="stable")]
        return found[(found.scores >= threshold) & (found.scores > 0)]  # type: ignore[operator]

    def score(
        self, samples: Sequence[Sample], found: Mapping[int | str, Any], classes: Classes
    ) -> dict[str, float]:
        return rotated_metrics(samples, found, classes.names)

    def score_files(
        self, truth: Path, predictions: Path, settings: DataSettings | None = None
    ) -> dict[str, float]:
        samples, classes = rotated_results.read_truth(truth, settings or DataSettings())
        return self.score(
            samples, rotated_results.read_results(predictions, samples, classes), classes
        )

    def portable(self, outputs: dict[str, Tensor]) -> dict[str, Tensor]:
        return outputs | {"polygons": corners(outputs["boxes"])}
