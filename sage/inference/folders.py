"""Predicting images and videos into an output folder."""

import json
import logging
import math
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from tqdm import tqdm

from sage.data.formats.layout import LABEL_ENDING
from sage.data.images import find_images, read_image, size_of, upright_size
from sage.data.marks import MARK
from sage.data.parallel import ahead
from sage.data.sample import Sample
from sage.errors import SageError, Stopped, handing_over, some
from sage.files import replacing
from sage.inference.drawings import RESULTS, save_marked
from sage.inference.explaining import with_explanation
from sage.inference.pipeline import Pipeline
from sage.inference.video import is_video, length_and_rate, read_frames, writing_video

logger = logging.getLogger(__name__)

LONGEST_JPEG = 65_500
LARGE_PIXELS = 2**24
_one_at_a_time = threading.Lock()  # drawing a large image takes several copies of it


def predict_files(
    pipeline: Pipeline,
    plan: dict[Path, Path],
    out: Path,
    labels: Path | None = None,
    explain: bool = False,
) -> int:
    """Write each drawing, and the results as they come. Returns how many inputs were unreadable."""
    job = _Job(pipeline, plan, out, explain)
    ids = dict(zip(plan, _image_ids(list(plan)), strict=True))
    videos = [path for path in plan if is_video(path)]
    photos = [Sample(path, ids[path]) for path in plan if not is_video(path)]
    if labels is not None:
        photos = _with_label_maps(photos, labels, pipeline)
    total, separator = len(photos) + sum(length_and_rate(path)[0] for path in videos), ""
    if earlier := sum(drawing.exists() for drawing in plan.values()):
        logger.info(f"Replacing {earlier} earlier drawings in {out}")
    finished = False
    with replacing(out / RESULTS) as draft, draft.open("w") as file:
        file.write("[")
        found = job.everything(photos, {path: ids[path] for path in videos})
        with suppress(KeyboardInterrupt):  # what was found until then is kept
            for entries in tqdm(found, total=total, unit="image", leave=False, disable=None):
                for entry in entries:
                    file.write(f"{separator}\n{json.dumps(entry)}")
                    separator = ","
            finished = True
        file.write("\n]\n")
        if job.failed == len(plan):  # raised here, so that earlier results stay
            raise SageError(f"{job.failed} of {len(plan)} inputs could not be read.")
    if not finished:
        raise Stopped(f"Stopped. {out / RESULTS} has the results so far.")
    logger.info(f"Wrote {len(plan) - job.failed} drawings and {RESULTS} to {out}")
    if not separator:
        logger.info(f"Nothing scored {pipeline.threshold} or more. A lower --threshold shows more.")
    return job.failed


@dataclass
class _Job:
    pipeline: Pipeline
    plan: dict[Path, Path]
    out: Path
    explain: bool
    failed: int = 0

    def everything(self, photos: list[Sample], videos: dict[Path, int]) -> Iterator[list[dict]]:
        """Each image's or frame's entries, once its files are written."""
        yield from self._each(self._photo, photos)
        for path, key in videos.items():
            rate = length_and_rate(path)[1]
            with handing_over(self._report), writing_video(self.plan[path], rate, MARK) as add:
                for picture, entries in self._each(self._frame, read_frames(path)):
                    add(np.asarray(picture))
                    yield [{"image_id": key} | entry for entry in entries]

    def _each(self, work: Callable[[Sample, Any], Any], samples: Iterable[Sample]) -> Iterator[Any]:
        # Explaining runs the model, which stays on this thread.
        workers = 0 if self.explain else self.pipeline.predictor.workers
        return ahead(lambda pair: work(*pair), self.pipeline(samples, self._report), workers)

    def _report(self, error: SageError) -> None:
        logger.error(error)
        self.failed += 1

    def _photo(self, sample: Sample, prediction: Any) -> list[dict]:
        drawing = self.plan[sample.path]
        where = {"image_id": sample.id, "file_name": sample.path.as_posix()}
        with _one_at_a_time if math.prod(size_of(sample)) > LARGE_PIXELS else nullcontext():
            picture = self._draw(sample, prediction)
            picture.thumbnail((LONGEST_JPEG, LONGEST_JPEG))
            save_marked(picture, drawing)
            return self._entries(where, prediction, drawing.with_suffix(".png"))

    def _frame(self, sample: Sample, prediction: Any) -> tuple[Image.Image, list[dict]]:
        where = {"file_name": sample.path.as_posix(), "frame": sample.id}
        label_map = self.plan[sample.path].with_suffix("") / f"{sample.id:06}.png"
        return self._draw(sample, prediction), self._entries(where, prediction, label_map)

    def _draw(self, sample: Sample, prediction: Any) -> Image.Image:
        predictor, image = self.pipeline.predictor, read_image(sample)
        picture = predictor.task.draw(image, prediction, predictor.model.spec.classes)
        return with_explanation(picture, predictor, sample, image) if self.explain else picture

    def _entries(self, where: dict[str, Any], prediction: Any, map_path: Path) -> list[dict]:
        task, classes = self.pipeline.predictor.task, self.pipeline.predictor.model.spec.classes
        if (label_map := task.label_map(prediction, classes)) is not None:
            save_marked(label_map, map_path)
            where["label_map"] = map_path.relative_to(self.out).as_posix()
        return [where | entry for entry in task.results(prediction, classes)]


def _with_label_maps(samples: list[Sample], folder: Path, pipeline: Pipeline) -> list[Sample]:
    if not pipeline.predictor.task.marks_faults:
        raise SageError(f"A {pipeline.predictor.model.spec.task} model predicts without --labels.")
    masks = {LABEL_ENDING.sub("", path.stem): path for path in find_images(folder)}
    if lost := [sample.path.name for sample in samples if sample.path.stem not in masks]:
        raise SageError(f"{folder} has no mask for {len(lost)} images: {some(lost)}.")
    paired = ((sample, masks[sample.path.stem]) for sample in samples)
    return [Sample(s.path, s.id, upright_size(mask), label_map=mask) for s, mask in paired]


def _image_ids(paths: list[Path]) -> list[int]:
    """Numbers as names, such as COCO's, are ids. Otherwise inputs are counted from 1."""
    numbers = [int(path.stem) for path in paths if path.stem.isdecimal()]
    return numbers if len(set(numbers)) == len(paths) else list(range(1, len(paths) + 1))
