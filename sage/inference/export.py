"""A model as an ONNX file of standard operators, checked against PyTorch."""

import contextlib
import copy
import io
import json
import logging
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from torch import Tensor, nn

from sage import __version__
from sage.data.batch import Batch, Example, collate
from sage.data.sample import Sample
from sage.data.shapes import draw_scene
from sage.data.warp import PADDING_COLOUR
from sage.errors import SageError, first_line
from sage.files import replacing
from sage.models.model import Model
from sage.ops import deformable
from sage.tasks import get_task

logger = logging.getLogger(__name__)

OPSET = 18
TOLERANCE = 1e-3
CHECKED_IMAGES = 5


class Portable(nn.Module):
    """What is exported: the model in float32, with its outputs as its task describes them."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model, self.task = copy.deepcopy(model).cpu().eval(), get_task(model.spec.task)
        # One canvas for all images, where a recipe would test on several.
        self.settings = model.spec.image.model_copy(update={"test_size": None})

    def forward(self, images: Tensor, extents: Tensor | None = None) -> tuple[Tensor, ...]:
        extents = torch.ones(images.shape[0], 2) if extents is None else extents
        outputs = self.model(Batch({"images": images, "extents": extents}))
        named = self.task.portable(outputs)
        return tuple(named[name] for name in self.task.outputs)

    def inputs(self, images: Sequence[np.ndarray]) -> dict[str, Tensor]:
        examples = []
        for image in images:
            sample = Sample(Path(), 0, pixels=image)
            view = self.task.views(self.settings, sample, (image.shape[1], image.shape[0]))[0]
            examples.append(Example(sample, view, view.image(image)))
        batch = collate(examples)
        return {name: batch[name] for name in ("images", "extents")[: 1 + self.task.pads]}


def export(model: Model, path: Path, images: Sequence[np.ndarray] = ()) -> float:
    """Write the file, and return its largest difference from PyTorch on `images`."""
    task = get_task(model.spec.task)
    if task.refusal:
        raise SageError(task.refusal)
    if path.suffix.lower() != ".onnx" or path.is_dir():
        raise SageError(f"Name a file that ends in .onnx, not {path}.")
    if model.spec.head.get("crf"):
        raise SageError("CRFbp has no fixed shapes, so it cannot be exported. Train without it.")
    try:
        import onnxruntime
        import onnxscript  # noqa: F401
    except ImportError as error:
        raise SageError(f"Exporting needs {error.name}. Install SAGE's 'export' extra.") from None

    portable = Portable(model)
    rngs = map(np.random.default_rng, range(CHECKED_IMAGES - len(images)))
    scenes = (draw_scene(rng, 256, ["circle", "square", "bar"]).picture[40:] for rng in rngs)
    inputs = portable.inputs([*images, *scenes])
    with torch.no_grad(), deformable.forms.kept_plain():
        expected = portable(**inputs)  # which also builds the constants that the graph will hold
        program = _trace(portable, {name: tensor[:2] for name, tensor in inputs.items()})
    program.model.metadata_props.update(_metadata(portable, inputs))
    with replacing(path) as draft:
        draft.write_bytes(program.model_proto.SerializeToString())
        session = onnxruntime.InferenceSession(draft, providers=["CPUExecutionProvider"])
        found = session.run(None, {name: tensor.numpy() for name, tensor in inputs.items()})
        errors = _differences([tensor.numpy() for tensor in expected], found, task.ranks)
        # Rounding can tip which query is chosen, in one image. A wrong graph is wrong in most.
        if not (np.median(errors) if task.ranks else errors.max()) <= TOLERANCE:
            raise SageError(
                f"The export differs from PyTorch by {errors.max():.2g}, so it was not kept. "
                "Please report this, with the output of 'sage doctor'."
            )
    logger.log(
        logging.INFO if errors.max() <= TOLERANCE else logging.WARNING,
        f"Wrote {path}. On {len(errors)} images, its outputs in ONNX Runtime are within "
        f"{errors.max():.1e} of PyTorch's.",
    )
    return float(errors.max())


def _trace(portable: Portable, inputs: dict[str, Tensor]) -> Any:
    batch = torch.export.Dim("batch")
    try:
        with _quietly():
            program: Any = torch.onnx.export(
                portable,
                tuple(inputs.values()),
                input_names=list(inputs),
                output_names=list(portable.task.outputs),
                dynamic_shapes=tuple({0: batch} for _ in inputs),
                opset_version=OPSET,
                dynamo=True,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = first_line(error.__cause__ or error)
        raise SageError(f"torch {torch.__version__} cannot export this model: {cause}") from None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    return program


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(logging.NOTSET)


def _metadata(portable: Portable, inputs: dict[str, Tensor]) -> dict[str, str]:
    spec, task = portable.model.spec, portable.task
    _, height, width, _ = inputs["images"].shape
    preprocessing: dict[str, Any] = {
        "width": width,
        "height": height,
        "images": "uint8 RGB, [batch, height, width, 3]. The graph normalises them.",
        "resize": task.framing(portable.settings),
        "interpolation": "bilinear; by area where an image shrinks to less than half",
    }
    if task.pads:
        preprocessing["padding"] = PADDING_COLOUR
        preprocessing["extents"] = "[batch, 2]: the picture's share of the width and the height"
    classes = asdict(spec.classes)
    values = {"class_names": classes.pop("names"), "class_ids": classes.pop("ids")}
    values |= {name: value for name, value in classes.items() if value}
    values |= {"preprocessing": preprocessing, "outputs": task.outputs}
    texts = {name: json.dumps(value) for name, value in values.items()}
    return texts | {"task": spec.task, "sage_version": __version__}


def _differences(expected: list[np.ndarray], found: list[np.ndarray], ranked: bool) -> np.ndarray:
    """For each image, the largest. Rounding may swap `ranked` rows, so they are paired first."""
    errors = []
    for image in range(len(expected[0])):
        ours, theirs = ([output[image] for output in side] for side in (expected, found))
        if ranked:
            a, b = (np.hstack([_sketch(rows) for rows in side]) for side in (ours, theirs))
            order = linear_sum_assignment(np.nan_to_num(cdist(a, b), nan=1e6))[1]
            theirs = [rows[order] for rows in theirs]
        errors.append(np.max([np.abs(a - b).max() for a, b in zip(ours, theirs, strict=True)]))
    return np.array(errors)


def _sketch(rows: np.ndarray) -> np.ndarray:
    """Up to 256 values of each row."""
    flat = rows.reshape(len(rows), -1)
    return flat[:, :: flat.shape[1] // 256 + 1]
