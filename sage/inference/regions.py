"""A detector's boxes, for a model that looks at one object at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from sage.data.sample import Objects, Sample
from sage.errors import SageError, some
from sage.inference.predictor import Predictor
from sage.models.file import load_model


class Proposer:
    def __init__(self, detector: Path, user: Predictor, threshold: float) -> None:
        """`user` is the model that the boxes are for. Classes are matched to its own by name."""
        if not user.task.takes_regions:
            raise SageError(f"A {user.model.spec.task} model takes no --detector.")
        self.detector = Predictor(load_model(detector), user.device, user.workers)
        self.threshold = threshold
        if not self.detector.task.finds_boxes:
            raise SageError(
                f"{detector} is a {self.detector.model.spec.task} model, not a detector."
            )
        found, wanted = self.detector.model.spec.classes.names, user.model.spec.classes.names
        positions = {name.casefold(): position for position, name in enumerate(wanted)}
        self.labels = np.array([positions.get(name.casefold(), -1) for name in found])
        if self.labels.max() < 0:
            raise SageError(f"{detector} finds {some(found)}, but none of: {some(wanted)}.")

    def propose(
        self,
        samples: Sequence[Sample],
        on_error: Callable[[SageError], None] | None = None,
        share: slice = slice(None),
    ) -> Iterator[Sample]:
        """Each sample with its `regions`; the arguments are as in `Predictor.predict`."""
        for sample, found in self.detector.predict(samples, self.threshold, on_error, share):
            regions = Objects(found.boxes, self.labels[found.labels], scores=found.scores)
            yield replace(sample, regions=regions[regions.labels >= 0])
