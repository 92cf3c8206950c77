"""Gathers what a run's report shows."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from sage.data.images import read_image
from sage.data.sample import Sample
from sage.files import replacing
from sage.inference.predictor import Predictor
from sage.models.backbone.enhancements import LayerAggregation
from sage.models.layers import Scheduled
from sage.models.model import Model
from sage.models.standalone import STRIDES
from sage.report.charts import Series
from sage.report.page import Case, Run, render
from sage.shorthands import THRESHOLD

if TYPE_CHECKING:
    from sage.engine.runner import SageRunner

MOST_RANKED = 300
WORST, OTHERS = 8, 4


def write_report(runner: "SageRunner", predictor: Predictor, found: Mapping[Any, Any]) -> None:
    """`found` has the validation images' summaries."""
    recipe, splits, steps = runner.recipe, runner.dataset.splits, runner.max_iters
    run = Run(
        title=f"SAGE: {runner.files.path.resolve().name}",
        facts=[
            f"{recipe.task}, size {recipe.model.size}",
            f"step {runner.iter:,} of {steps:,}",
            f"{recipe.train.batch} images a step at {recipe.image.size} px",
            f"{len(splits['train']):,} training samples, {len(splits['val']):,} to score",
            f"{runner.group.size} x {runner.device}",
        ],
        steps=steps,
        history=runner.history.rows,
        metrics=runner.position.metrics,
        headline=runner.task.headline,
        schedules=_schedules(predictor.model, steps),
        cases=[] if runner.task.refusal else _cases(predictor, splits["val"], found),
        notes=runner.dataset.notes,
    )
    for module in predictor.model.modules():
        if isinstance(module, LayerAggregation):
            weights = module.held.cpu().softmax(-1).tolist()
            run.layers = module.layers
            run.layer_weights = {f"stride {s}": w for s, w in zip(STRIDES, weights, strict=True)}
    with replacing(runner.files.report) as draft:
        draft.write_text(render(run), "utf-8", "backslashreplace")


def _schedules(model: Model, steps: int) -> dict[str, Series]:
    curves = {
        name: curve
        for module in model.modules()
        if isinstance(module, Scheduled)
        for name, curve in module.curves().items()
    }
    shares = np.linspace(0, 1, 201).tolist()
    return {name: [(at * steps, curve(at)) for at in shares] for name, curve in curves.items()}


def _cases(predictor: Predictor, samples: Sequence[Sample], found: Mapping[Any, Any]) -> list[Case]:
    """Of some images spread over the split, the worst, and a few from there to the best."""
    task, classes = predictor.task, predictor.model.spec.classes
    metric, ranked = task.headline[0], []
    for sample in map(samples.__getitem__, range(0, len(samples), len(samples) // MOST_RANKED + 1)):
        scores = task.score([sample], {sample.id: found[sample.id]}, classes)
        if any("/" in name for name in scores) or not task.finds_boxes:  # else it has no objects
            ranked += [(scores[metric], sample)] if metric in scores else []
    ranked.sort(key=lambda pair: pair[0])
    rest = ranked[WORST:]
    shown = ranked[:WORST] + rest[::-1][:: max(len(rest) // OTHERS, 1)][:OTHERS][::-1]
    cases, predictions = [], predictor.predict([sample for _, sample in shown], THRESHOLD)
    for (score, _), (sample, prediction) in zip(shown, predictions, strict=True):
        image = read_image(sample)
        pictures = (task.draw(image, p, classes) for p in (task.truth(sample, classes), prediction))
        cases.append(Case(f"{sample.path.name}: {metric} {score:.2f}", *pictures))
    return cases
