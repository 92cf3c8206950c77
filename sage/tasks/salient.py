"""Salient and camouflaged objects. A prediction is an [H, W] uint8 map: 255 times the chance."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from sage.data import masks
from sage.data.batch import Example
from sage.data.crop import Crop
from sage.data.formats import binary_masks
from sage.data.generated import write_salient
from sage.data.images import read_image
from sage.data.sample import Classes, Sample
from sage.data.settings import DataSettings
from sage.data.tiles import Tile
from sage.data.warp import ImageSettings
from sage.metrics.saliency import Scores, saliency_metrics, score_image
from sage.metrics.saliency_files import score_folders
from sage.ops.resize import interpolation
from sage.tasks import data_samples
from sage.tasks.base import Look, Task
from sage.tasks.drawing import draw_heat
from sage.tasks.merging import merge_maps

HEADLINES = {
    "pdfnet": ("s_measure", "weighted_f", "mae"),
    "saf_sd": ("f_beta", "miou", "s_measure", "weighted_f"),
}


class SalientTask(Task):
    """As in these benchmarks, an image is stretched to fill the square canvas."""

    head_settings = {}
    backbones = ("sage", "swin", "vit")
    takes_tiles, pads = True, False
    outputs = {"chances": "[batch, height, width]: that a pixel is the object's"}

    def __init__(self, head_type: str) -> None:
        self.head_type, self.headline = head_type, HEADLINES[head_type]

    def generate(self, root: Path, train: int, val: int, size: int, crowded: bool = False) -> None:
        write_salient(root, train, val, size)

    def training_view(
        self,
        settings: ImageSettings,
        classes: Classes,
        sample: Sample,
        size: tuple[int, int],
        rng: np.random.Generator,
    ) -> Crop:
        return Crop.stretched(size, settings, rng)

    def targets(self, sample: Sample, view: Crop, classes: Classes) -> tuple[dict, dict]:
        return {}, {"mask": view.image(self.truth(sample, classes))}

    def views(self, settings: ImageSettings, sample: Sample, size: tuple[int, int]) -> list[Crop]:
        return [Crop.stretched(size, settings)]

    def decode(
        self, looks: Sequence[Look], sample: Sample, classes: Classes, threshold: float
    ) -> np.ndarray:
        view, chances = looks[0].view, looks[0].outputs["chances"]
        columns, rows = (
            interpolation(side, round(2 * middle), chances.device)
            for side, middle in zip(view.canvas, view.centre, strict=True)
        )
        return (rows @ chances @ columns.T * 255).round().clamp(0, 255).byte().cpu().numpy()

    def truth(self, sample: Sample, classes: Classes) -> np.ndarray:
        if sample.label_map is not None:
            return binary_masks.read_mask(sample.label_map)
        return (masks.paint(sample, background=-1) >= 0) * np.uint8(255)

    def summarise(self, sample: Sample, prediction: np.ndarray, classes: Classes) -> Scores:
        return score_image(prediction, self.truth(sample, classes) > 128, read_image(sample))

    def score(
        self, samples: Sequence[Sample], found: Mapping[int | str, Any], classes: Classes
    ) -> dict[str, float]:
        return saliency_metrics([found[sample.id] for sample in samples])

    def score_files(
        self, truth: Path, predictions: Path, settings: DataSettings | None = None
    ) -> dict[str, float]:
        return score_folders(truth, predictions)

    def results(self, prediction: np.ndarray, classes: Classes) -> list[dict[str, Any]]:
        return [{"category_name": classes.names[0], "area": int((prediction > 127).sum())}]

    def merge(self, parts: Iterable[tuple[Tile, Any]], sample: Sample, classes: Classes) -> Any:
        assert sample.size is not None
        return merge_maps(parts, sample.size)

    def data_sample(self, prediction: np.ndarray, classes: Classes, size: tuple[int, int]) -> Any:
        result = data_samples.of_label_map(prediction > 127)
        result.pred_saliency = data_samples.pixel_data(data=prediction / np.float32(255))
        result.set_metainfo({"classes": ("background", *classes.names)})
        return result

    def framing(self, settings: ImageSettings) -> str:
        return "Stretch the image to the width and the height."

    def label_map(self, prediction: np.ndarray, classes: Classes) -> Image.Image:
        return Image.fromarray(prediction)

    def draw(self, image: np.ndarray, prediction: np.ndarray, classes: Classes) -> Image.Image:
        return draw_heat(image, prediction)

    def draw_example(self, example: Example, classes: Classes) -> Image.Image:
        return self.draw(example.image, example.targets["mask"], classes)
