"""Pictures of what a model attends to."""

import numpy as np
import torch
from PIL import Image

from sage.data.batch import Example, collate
from sage.data.sample import Sample
from sage.inference.predictor import Predictor
from sage.tasks.drawing import draw_heat, side_by_side


def with_explanation(
    drawing: Image.Image, predictor: Predictor, sample: Sample, image: np.ndarray
) -> Image.Image:
    """The drawing, and beside it each of the model's maps over its first view of the image."""
    model, panels = predictor.model, [drawing]
    for view in predictor.task.views(model.spec.image, sample, (image.shape[1], image.shape[0]))[
        :1
    ]:
        canvas, (width, height) = view.image(image), view.extent
        with torch.no_grad(), predictor.device.autocast():
            maps = model.explain(
                collate([Example(sample, view, canvas)]).to(predictor.device.torch)
            )
        for name, values in maps.items():
            heat = (255 * values[0, :height, :width, 0].float().clamp(0, 1)).byte().cpu().numpy()
            panels.append(draw_heat(canvas[:height, :width], heat, name))
    return side_by_side(panels)
