"""What the engine and the commands ask of a task."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from sage.data.batch import Example
from sage.data.images import jitter_colours, read_image
from sage.data.opening import open_dataset
from sage.data.sample import Classes, Sample
from sage.data.settings import DataSettings
from sage.data.split import Dataset
from sage.data.tiles import Tile
from sage.data.warp import ImageSettings, View, Warp
from sage.errors import SageError
from sage.tasks import data_samples
from sage.tasks.drawing import draw_targets

FRAMINGS = {
    "long": "Scale the long side to the width, and pad on the right and below.",
    "short": "Scale the short side to the width, and cut out squares.",
    "none": "Do not scale. Cut out squares, and pad a smaller image on the right and below.",
}


@dataclass
class Look:
    """One view of an image, and its row of the head's outputs, on the device."""

    view: Any
    outputs: dict[str, Tensor]

    @property
    def device(self) -> torch.device:
        return next(iter(self.outputs.values())).device


class Task(ABC):
    """A task's data, targets, metric, drawing and results format.

    A "prediction" is whatever `decode` returns. Only the task looks inside it.
    """

    need: str
    """What it needs of a dataset: see `TASKS`."""
    head_type = "query"
    head_settings: dict[str, Any]
    """What the task fixes in its head, whatever the recipe says."""
    headline: tuple[str, ...]
    """The metrics worth a log line. The first, where higher is better, picks the best model."""
    fits: tuple[str, ...] = ("long",)
    """The values of `image.fit` that its `views` honour."""
    backbones: tuple[str, ...] = ("sage",)
    """The values of `model.encoder` that its head can use; the first is the default."""
    last_is_best = False
    refusal = ""
    """Why `sage predict` cannot use its models, if it cannot."""
    marks_faults = False
    """Whether `decode` compares with a sample's label map, where it has one."""
    finds_boxes = False
    """Whether its predictions are `Objects`, which can be the regions of another task."""
    takes_regions = False
    """Whether it looks at boxes, which a detector may supply, rather than at whole images."""
    takes_tiles = False
    """Whether it can `merge`."""
    ranks = False
    """Whether its `outputs` have a row for each of the best queries, in no fixed order."""
    pads = True
    """Whether a picture may leave a part of its canvas empty."""
    outputs: dict[str, str]
    """What `portable` returns, in order, as an exported model's metadata describes it."""

    def read(
        self, root: Path, classes: Classes | None = None, settings: DataSettings | None = None
    ) -> Dataset:
        """Read a folder's labels for training or, given a model's `classes`, for testing it."""
        return self.arranged(open_dataset(root, self.need, settings or DataSettings(), classes))

    def arranged(self, dataset: Dataset) -> Dataset:
        """With a training sample for each thing that the model looks at."""
        return dataset

    @abstractmethod
    def generate(self, root: Path, train: int, val: int, size: int, crowded: bool = False) -> None:
        """Write a dataset that the task can learn; `crowded` gives it COCO's object count."""

    def augment(
        self, settings: ImageSettings, classes: Classes, sample: Sample, rng: np.random.Generator
    ) -> Example:
        """A training example, which depends on the arguments alone."""
        image = read_image(sample)
        view = self.training_view(settings, classes, sample, (image.shape[1], image.shape[0]), rng)
        if rng.random() < settings.colour_chance:
            image = jitter_colours(image, settings.colour, rng)
        return Example(sample, view, view.image(image), *self.targets(sample, view, classes))

    def training_view(
        self,
        settings: ImageSettings,
        classes: Classes,
        sample: Sample,
        size: tuple[int, int],
        rng: np.random.Generator,
    ) -> View:
        return Warp.for_training(size, settings, rng)

    @abstractmethod
    def targets(self, sample: Sample, view: Any, classes: Classes) -> tuple[dict, dict]:
        """Arrays on the canvas: those with a row an object, and those of one fixed shape."""

    def views(
        self, settings: ImageSettings, sample: Sample, size: tuple[int, int]
    ) -> Sequence[View]:
        """What the model sees of an image of this (width, height) in prediction."""
        return [Warp.for_testing(size, settings)]

    @abstractmethod
    def decode(
        self, looks: Sequence[Look], sample: Sample, classes: Classes, threshold: float
    ) -> Any:
        """The prediction on the original image, from a look for each of its `views`."""

    def own_tile(self, settings: ImageSettings) -> int | None:
        """The side of the tiles that larger images are predicted in, unless the user names one."""
        return None

    def merge(self, parts: Iterable[tuple[Tile, Any]], sample: Sample, classes: Classes) -> Any:
        """The prediction for a sample, whose size is known, from those for its tiles."""
        raise NotImplementedError

    def truth(self, sample: Sample, classes: Classes) -> Any:
        """The sample's labels in the form of a prediction, so that `draw` can show them."""
        objects = sample.objects
        assert objects is not None and objects.crowd is not None
        return objects[~objects.crowd]

    def summarise(self, sample: Sample, prediction: Any, classes: Classes) -> Any:
        """What `score` needs of a prediction. It is kept for a whole split, so it is small."""
        return prediction

    @abstractmethod
    def score(
        self, samples: Sequence[Sample], found: Mapping[int | str, Any], classes: Classes
    ) -> dict[str, float]:
        """The metrics, from each sample's summary by its id. One class's is keyed "iou/sky"."""

    def score_files(
        self, truth: Path, predictions: Path, settings: DataSettings | None = None
    ) -> dict[str, float]:
        """The metrics of predictions that were saved in the task's usual format."""
        raise SageError("This task has no results format to score. Use 'sage test' on its model.")

    @abstractmethod
    def results(self, prediction: Any, classes: Classes) -> list[dict[str, Any]]:
        """One image's entries in `predictions.json`."""

    def data_sample(self, prediction: Any, classes: Classes, size: tuple[int, int]) -> Any:
        """The prediction as the Python API returns it."""
        return data_samples.of_objects(prediction, classes, size)

    def portable(self, outputs: dict[str, Tensor]) -> dict[str, Tensor]:
        """From the head's outputs for a batch, those that an exported model gives."""
        return outputs

    def framing(self, settings: ImageSettings) -> str:
        """How `views` puts an image on the canvas, in words."""
        return FRAMINGS[settings.fit]

    def label_map(self, prediction: Any, classes: Classes) -> Image.Image | None:
        """The prediction as a PNG in the labels' own format, for the tasks that have one."""
        return None

    @abstractmethod
    def draw(self, image: np.ndarray, prediction: Any, classes: Classes) -> Image.Image:
        """The prediction over its [H, W, 3] RGB image."""

    def draw_example(self, example: Example, classes: Classes) -> Image.Image:
        """A training example with its targets."""
        return draw_targets(example.image, example.objects, classes)
