"""A model, and before it the detector that a model of one object at a time needs."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from sage.data.sample import Objects, Sample
from sage.errors import OnError, SageError, some
from sage.inference.predictor import Predictor


class Pipeline:
    """How a user's images are predicted. `tile` is as in `Predictor.predict`."""

    def __init__(
        self,
        predictor: Predictor,
        threshold: float,
        detector: Predictor | None = None,
        tile: int | None = None,
    ) -> None:
        if predictor.task.refusal:
            raise SageError(predictor.task.refusal)
        if not 0 <= threshold <= 1:
            raise SageError(f"The threshold is a score from 0 to 1, not {threshold}.")
        self.predictor, self.threshold, self.tile = predictor, threshold, tile
        self.proposer = Proposer(detector, predictor, threshold) if detector else None
        (detector or predictor).tile_side(tile)  # refused now, before anything is written

    def __call__(
        self, samples: Iterable[Sample], on_error: OnError = None
    ) -> Iterator[tuple[Sample, Any]]:
        if self.proposer is None:
            return self.predictor.predict(samples, self.threshold, on_error, tile=self.tile)
        proposed = self.proposer.propose(samples, on_error, tile=self.tile)
        return self.predictor.predict(proposed, self.threshold, on_error)


class Proposer:
    def __init__(self, detector: Predictor, user: Predictor, threshold: float) -> None:
        """`user` is the model that the boxes are for. Classes are matched to its own by name."""
        if not user.task.takes_regions:
            raise SageError(f"A {user.model.spec.task} model takes no --detector.")
        self.detector, self.threshold = detector, threshold
        if not detector.task.finds_boxes:
            raise SageError(
                f"The --detector is a {detector.model.spec.task} model, not a detector."
            )
        found, wanted = detector.model.spec.classes.names, user.model.spec.classes.names
        positions = {name.casefold(): position for position, name in enumerate(wanted)}
        self.labels = np.array([positions.get(name.casefold(), -1) for name in found])
        if self.labels.max() < 0:
            raise SageError(f"The --detector finds {some(found)}, but none of: {some(wanted)}.")

    def propose(self, samples: Iterable[Sample], *how: Any, **more: Any) -> Iterator[Sample]:
        """Each sample with its `regions`; the other arguments are as in `Predictor.predict`."""
        for sample, found in self.detector.predict(samples, self.threshold, *how, **more):
            regions = Objects(found.boxes, self.labels[found.labels], scores=found.scores)
            yield replace(sample, regions=regions[regions.labels >= 0])
