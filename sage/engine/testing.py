"""Scoring a saved model on a dataset."""

import logging
from pathlib import Path
from typing import Any

from sage.engine.cluster.group import Group
from sage.engine.evaluation import evaluate, read_checked, with_detections
from sage.inference.pipeline import Proposer
from sage.inference.predictor import Predictor
from sage.settings import parse

logger = logging.getLogger(__name__)

DETECTOR_THRESHOLD = 0.05


def score_on(
    predictor: Predictor,
    root: Path,
    group: Group,
    choices: dict[str, Any],
    detector: Predictor | None = None,
) -> dict[str, float]:
    """`choices` are data settings. Those that are None stay as they were in training."""
    spec = predictor.model.spec
    proposer = Proposer(detector, predictor, DETECTOR_THRESHOLD) if detector else None
    given = {name: value for name, value in choices.items() if value is not None}
    settings = parse(type(spec.data), spec.data.model_dump() | given, "the options")
    dataset = read_checked(predictor.task, root, group, settings, spec.classes)
    for note in dataset.notes:
        logger.warning(note)
    samples = dataset.splits["val"]
    logger.info(f"Scoring {len(samples)} images of {root} (split: {settings.score_on})")
    return evaluate(
        predictor, with_detections(proposer, samples, group) if proposer else samples, group
    )
