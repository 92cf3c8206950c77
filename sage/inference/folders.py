"""Predicting files and folders into an output folder."""

import json
import logging
import re
from collections.abc import Sequence
from pathlib import Path

from PIL.PngImagePlugin import PngInfo

from sage.data.formats.layout import LABEL_ENDING
from sage.data.images import find_images, read_image, upright_size
from sage.data.sample import Sample
from sage.errors import SageError, some
from sage.files import replacing
from sage.inference.explaining import with_explanation
from sage.inference.predictor import Predictor
from sage.inference.regions import Proposer

logger = logging.getLogger(__name__)

RESULTS = "predictions.json"
MARK = b"Drawn by SAGE"


def plan_drawings(inputs: Sequence[Path], out: Path) -> dict[Path, Path]:
    """For each image, where its drawing goes. No two share a file, and no photo is replaced."""
    images = _list_images(inputs, out)
    if (out / RESULTS).exists():
        with (out / RESULTS).open("rb") as file:
            if not re.match(rb'\[\n(\]|\{"image_id": \d+, "file_name")', file.read(128)):
                raise SageError(f"{out / RESULTS} was not written by SAGE. Choose another --out.")
    # Only a drawing of ours may be replaced: any other picture in `out` is the user's.
    others = [path for path in find_images(out) if not is_drawing(path)]
    taken = {_place(path) for path in (*images, *others)}
    plan = {}
    for path, name in images.items():
        drawing, copy = (out / name).with_suffix(".jpg"), 1
        while (key := _place(drawing)) in taken:
            copy += 1
            drawing = drawing.with_name(f"{name.stem}_{copy}.jpg")
        taken.add(key)
        plan[path] = drawing
    return plan


def _list_images(inputs: Sequence[Path], out: Path) -> dict[Path, Path]:
    """Each image's name below its input folder. Drawings from an earlier call are no inputs."""
    images = {}
    for source in inputs:
        if not source.exists():
            raise SageError(f"The input {source} does not exist.")
        if not source.is_dir():
            images[source] = Path(source.name)
            continue
        for path in find_images(source):
            if not (path.resolve().is_relative_to(out.resolve()) and is_drawing(path)):
                images[path] = path.relative_to(source)
    if not images:
        raise SageError(f"There are no images in {some(inputs)}.")
    return images


def _place(path: Path) -> str:
    """Without the suffix, since a drawing may have a label map of the same name beside it."""
    return str(path.resolve().with_suffix("")).casefold()


def is_drawing(path: Path) -> bool:
    with path.open("rb") as file:
        return MARK in file.read(128)


def predict_files(
    predictor: Predictor,
    plan: dict[Path, Path],
    out: Path,
    threshold: float,
    proposer: Proposer | None = None,
    labels: Path | None = None,
    explain: bool = False,
) -> int:
    """Write each drawing, and the results as they come. Returns how many images were unreadable."""
    task, classes = predictor.task, predictor.model.spec.classes
    if task.refusal:
        raise SageError(task.refusal)
    samples = [Sample(path, key) for path, key in zip(plan, _image_ids(list(plan)), strict=True)]
    if labels is not None:
        samples = _with_label_maps(samples, labels, predictor)
    if proposer is not None:
        samples = list(proposer.propose(samples, logger.error))
    elif task.takes_regions:
        logger.warning("Without --detector, each whole image is taken for one object's box.")
    done = entries = 0
    with replacing(out / RESULTS) as draft, draft.open("w") as file:
        file.write("[")
        for sample, prediction in predictor.predict(samples, threshold, logger.error):
            drawing = plan[sample.path]
            drawing.parent.mkdir(parents=True, exist_ok=True)
            image = read_image(sample)
            picture = task.draw(image, prediction, classes)
            if explain:
                picture = with_explanation(picture, predictor, sample, image)
            picture.save(drawing, quality=92, comment=MARK)
            where = {"image_id": sample.id, "file_name": sample.path.as_posix()}
            if (label_map := task.label_map(prediction, classes)) is not None:
                mark, path = PngInfo(), drawing.with_suffix(".png")
                mark.add_text("Comment", MARK)
                label_map.save(path, pnginfo=mark)
                where["label_map"] = path.relative_to(out).as_posix()
            done += 1
            for entry in task.results(prediction, classes):
                file.write(("," if entries else "") + "\n" + json.dumps(where | entry))
                entries += 1
        file.write("\n]\n")
    logger.info(f"Wrote {done} drawings and {RESULTS} ({entries} entries) to {out}")
    return len(plan) - done


def _with_label_maps(samples: list[Sample], folder: Path, predictor: Predictor) -> list[Sample]:
    if not predictor.task.marks_faults:
        raise SageError(f"A {predictor.model.spec.task} model predicts without --labels.")
    masks = {LABEL_ENDING.sub("", path.stem): path for path in find_images(folder)}
    if lost := [sample.path.name for sample in samples if sample.path.stem not in masks]:
        raise SageError(f"{folder} has no mask for {len(lost)} images: {some(lost)}.")
    paired = ((sample, masks[sample.path.stem]) for sample in samples)
    return [Sample(s.path, s.id, upright_size(mask), label_map=mask) for s, mask in paired]


def _image_ids(paths: list[Path]) -> list[int]:
    """Numbers as names, such as COCO's, are ids. Otherwise images are counted from 1."""
    numbers = [int(path.stem) for path in paths if path.stem.isdecimal()]
    return numbers if len(set(numbers)) == len(paths) else list(range(1, len(paths) + 1))
