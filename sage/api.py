"""SAGE from Python. The commands run the same code."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cached_property
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any

from mmengine.structures import BaseDataElement
from PIL import Image

from sage.console import speaking
from sage.data.images import read_image, size_of
from sage.data.sample import Sample
from sage.device import select_device
from sage.errors import SageError
from sage.inference.export import CHECKED_IMAGES, export
from sage.inference.pipeline import Pipeline
from sage.inference.predictor import Predictor
from sage.inference.sources import IN_MEMORY, Input, is_folder, is_one_image, samples_of
from sage.inference.video import is_video
from sage.models.file import load_model
from sage.models.standalone import FeatureBackbone
from sage.shorthands import THRESHOLD, as_settings
from sage.tasks import get_task

logger = logging.getLogger(__name__)

File = str | PathLike[str]


def train(
    recipe: File,
    data: File | None = None,
    *,
    model: str | None = None,
    work_dir: File | None = None,
    steps: int | None = None,
    batch: int | None = None,
    size: int | None = None,
    seed: int | None = None,
    device: str | None = None,
    weights: File | None = None,
    init: File | None = None,
    labels: File | None = None,
    ignore_index: int | None = None,
    cfg_options: Mapping[str, Any] | None = None,
) -> "SageModel":
    """Train as `sage train` does, or resume, and return the run's best model."""
    settings = as_settings(locals())
    from sage.engine.recipe import load_recipe
    from sage.engine.train import train as run

    with _speaking():
        runner = run(load_recipe(str(recipe), settings))
    return SageModel(runner.files.best, runner.recipe.runtime.device)


def load(path: File, device: str = "auto") -> "SageModel":
    """A model file or a checkpoint. `device` is "auto", "npu", "cuda" or "cpu"."""
    return SageModel(Path(path).expanduser(), device)


def backbone(size: str = "s", weights: File = "pretrained", **settings: Any) -> FeatureBackbone:
    """A new SAGE backbone, as a plain module. `settings` are those under `model.backbone`."""
    return FeatureBackbone.build(size, weights=str(weights), **settings)


class SageModel:
    """A trained model. `net` is its `nn.Module`."""

    def __init__(self, path: Path, device: str = "auto") -> None:
        self.path, self.net, self._device = path, load_model(path), select_device(str(device))
        self.task: str = self.net.spec.task
        self.class_names: tuple[str, ...] = self.net.spec.classes.names

    def __repr__(self) -> str:
        return f"<SageModel {self.task}, {len(self.class_names)} classes, from {self.path}>"

    def __fspath__(self) -> str:
        """So a model serves wherever its file does, as for `init`."""
        return str(self.path)

    @cached_property
    def predictor(self) -> Predictor:
        """What runs it, in batches on its device."""
        return Predictor(self.net, self._device)

    @property
    def backbone(self) -> FeatureBackbone:
        """A copy of the trained backbone, as a plain module."""
        return FeatureBackbone.of(self.net)

    def predict(
        self,
        source: Input | Iterable[Input],
        threshold: float = THRESHOLD,
        *,
        tile: int | None = None,
        detector: File | None = None,
    ) -> Any:
        """A data sample for one image; a list of them for a list, a folder or a video.

        Arrays are uint8 RGB, [H, W, 3]. `tile` is a side in pixels, or 0 for the training
        images' own. `detector` finds the boxes for a keypoint model.
        """
        found = list(self.stream(source, threshold, tile=tile, detector=detector))
        return found[0] if is_one_image(source) else found

    def stream(
        self,
        source: Input | Iterable[Input],
        threshold: float = THRESHOLD,
        *,
        tile: int | None = None,
        detector: File | None = None,
    ) -> Iterator[BaseDataElement]:
        """As `predict`, a sample at a time. In a folder, bad files are logged and skipped."""
        pipeline = Pipeline(self.predictor, threshold, self._predictor_of(detector), tile)
        on_error = logger.error if is_folder(source) else None
        for sample, prediction in pipeline(samples_of(source, on_error), on_error):
            yield self._data_sample(sample, prediction)

    def draw(
        self,
        source: Input,
        threshold: float = THRESHOLD,
        *,
        tile: int | None = None,
        detector: File | None = None,
    ) -> Image.Image:
        """One image with its prediction drawn on it."""
        pipeline = Pipeline(self.predictor, threshold, self._predictor_of(detector), tile)
        if not is_one_image(source):
            raise SageError("draw takes one image. For folders and video, use `sage predict`.")
        ((sample, prediction),) = pipeline(samples_of(source))
        return get_task(self.task).draw(read_image(sample), prediction, self.net.spec.classes)

    def evaluate(
        self,
        data: File | None = None,
        *,
        split: str | None = None,
        labels: File | None = None,
        ignore_index: int | None = None,
        detector: File | None = None,
    ) -> dict[str, float]:
        """The metrics of `sage test`, as fractions; by default on the run's own dataset."""
        from sage.engine.cluster.group import Group
        from sage.engine.testing import score_on
        from sage.engine.train import usual_data

        root = usual_data(self.path) if data is None else Path(data).expanduser()
        choices = {
            "score_on": split,
            "labels": labels and str(labels),
            "ignore_index": ignore_index,
        }
        with _speaking():
            return score_on(self.predictor, root, Group(), choices, self._predictor_of(detector))

    def export(self, path: File, images: Input | Iterable[Input] | None = None) -> Path:
        """Write an ONNX file, checked on `images`: by default the run's own, or generated ones."""
        samples = self._own_samples() if images is None else samples_of(images)
        path = Path(path).expanduser()
        with _speaking():
            export(self.net, path, [*map(read_image, islice(samples, CHECKED_IMAGES))])
        return path

    def _predictor_of(self, model: File | None) -> Predictor | None:
        if isinstance(model, SageModel):
            return model.predictor
        return None if model is None else load(model, self._device.kind).predictor

    def _own_samples(self) -> Iterable[Sample]:
        from sage.engine.train import usual_data

        with suppress(SageError):
            spec = self.net.spec
            return (
                get_task(self.task)
                .read(usual_data(self.path), spec.classes, spec.data)
                .splits["val"]
            )
        return ()

    def _data_sample(self, sample: Sample, prediction: Any) -> BaseDataElement:
        classes, size = self.net.spec.classes, size_of(sample)
        result = get_task(self.task).data_sample(prediction, classes, size)
        path = None if sample.path == IN_MEMORY else str(sample.path)
        known = {"img_path": path, "ori_shape": size[::-1], "classes": classes.names}
        result.set_metainfo(known | result.metainfo)
        if is_video(sample.path):
            result.set_metainfo({"frame_id": sample.id})
        return result


def _speaking() -> AbstractContextManager:
    """Progress goes to standard error, unless the program has set up logging of its own."""
    return nullcontext() if logging.getLogger("sage").hasHandlers() else speaking()
