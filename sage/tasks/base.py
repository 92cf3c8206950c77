"""What the engine and the commands ask of a task."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from sage.data.batch import Example
from sage.data.sample import Classes, Dataset, Sample
from sage.data.warp import ImageSettings, Warp


class Task(ABC):
    """A task's data, targets, metric, drawing and results format.

    A "prediction" is whatever `decode` returns. Only the task looks inside it.
    """

    head_type: str
    head_settings: dict[str, Any]
    """What the task fixes in its head, whatever the recipe says."""
    headline: tuple[str, ...]
    """The metrics worth a log line. The first, where higher is better, picks the best model."""

    @abstractmethod
    def read(self, root: Path, classes: Classes | None = None) -> Dataset:
        """Read a folder's labels for training or, given a model's `classes`, for testing it."""

    @abstractmethod
    def generate(self, root: Path, train: int, val: int, size: int, crowded: bool = False) -> None:
        """Write a dataset that the task can learn; `crowded` gives it COCO's object count."""

    @abstractmethod
    def augment(self, settings: ImageSettings, sample: Sample, rng: np.random.Generator) -> Example:
        """A training example, which depends on the arguments alone."""

    @abstractmethod
    def decode(self, outputs: dict[str, Tensor], warp: Warp, threshold: float) -> Any:
        """One image's row of the head's outputs, as a prediction on the original image."""

    @abstractmethod
    def score(
        self, samples: Sequence[Sample], found: Mapping[int | str, Any], classes: Classes
    ) -> dict[str, float]:
        """The metrics of predictions, which are keyed by sample id."""

    @abstractmethod
    def score_files(self, truth: Path, predictions: Path) -> dict[str, float]:
        """The metrics of predictions that were saved in the task's usual format."""

    @abstractmethod
    def results(self, prediction: Any, classes: Classes) -> list[dict[str, Any]]:
        """One image's entries in `predictions.json`."""

    @abstractmethod
    def draw(self, image: np.ndarray, prediction: Any, classes: Classes) -> Image.Image:
        """The prediction over its [H, W, 3] RGB image."""
