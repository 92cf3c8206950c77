"""Pre-training on unlabelled images. A "prediction" is an image's reconstruction loss."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from sage.data.generated import write_boards
from sage.data.sample import Classes, Sample
from sage.data.warp import ImageSettings, Warp
from sage.errors import SageError
from sage.tasks.base import Look, Task


class EmlrTask(Task):
    head_type = "emlr"
    head_settings = {}
    headline = ("reconstruction_loss",)
    backbones = ("bare",)
    fits = ("short", "none")
    # The teacher changes during a run, so an earlier, lower loss is no better model.
    last_is_best = True
    refusal = (
        "An EMLR model is a bare ViT, which predicts nothing. Fine-tune it first: "
        "sage train ospc --data DIR --init MODEL"
    )

    def generate(self, root: Path, train: int, val: int, size: int, crowded: bool = False) -> None:
        write_boards(root, train, val, size)

    def targets(self, sample: Sample, view: Warp, classes: Classes) -> tuple[dict, dict]:
        return {}, {}

    def views(self, settings: ImageSettings, sample: Sample, size: tuple[int, int]) -> list[Warp]:
        return [Warp.centred(size, settings)]

    def decode(
        self, looks: Sequence[Look], sample: Sample, classes: Classes, threshold: float
    ) -> float:
        return float(looks[0].outputs["loss"])

    def score(
        self, samples: Sequence[Sample], found: Mapping[int | str, Any], classes: Classes
    ) -> dict[str, float]:
        return {"reconstruction_loss": float(np.mean([found[sample.id] for sample in samples]))}

    def results(self, prediction: float, classes: Classes) -> list[dict[str, Any]]:
        raise SageError(self.refusal)

    def draw(self, image: np.ndarray, prediction: float, classes: Classes) -> Image.Image:
        raise SageError(self.refusal)
