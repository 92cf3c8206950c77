"""Reading and scoring a dataset, with each rank doing a share."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from tqdm import tqdm

from sage.data.parallel import ahead
from sage.data.sample import Classes, Sample
from sage.data.settings import DataSettings
from sage.data.split import Dataset
from sage.engine.cluster.group import Group
from sage.inference.pipeline import Proposer
from sage.inference.predictor import Predictor
from sage.tasks.base import Task


def read_checked(
    task: Task,
    root: Path,
    group: Group,
    settings: DataSettings | None = None,
    classes: Classes | None = None,
) -> Dataset:
    """One rank of each node reads first, so that the others find its index."""
    for first in (True, False):
        with group.together(), group.patiently():
            if first == (group.rank % group.on_this_node == 0):
                dataset = task.read(root, classes, settings)
    return dataset


def evaluate(predictor: Predictor, samples: Sequence[Sample], group: Group) -> dict[str, float]:
    """The same metrics on every rank."""
    return score(predictor, samples, summaries(predictor, samples, group), group)


def summaries(predictor: Predictor, samples: Sequence[Sample], group: Group) -> dict[Any, Any]:
    """What scoring needs of each prediction, by sample id, on rank 0. No disk is needed."""
    task, classes = predictor.task, predictor.model.spec.classes
    found = predictor.predict(samples, share=group.share)
    pairs = ahead(lambda p: (p[0].id, task.summarise(*p, classes)), found, predictor.workers)
    return dict(chain(*group.gather_on_main(_collect(pairs, len(samples), group))))


def score(
    predictor: Predictor, samples: Sequence[Sample], found: dict[Any, Any], group: Group
) -> dict[str, float]:
    return group.on_main(lambda: predictor.task.score(samples, found, predictor.model.spec.classes))


def with_detections(proposer: Proposer, samples: Sequence[Sample], group: Group) -> list[Sample]:
    """The samples, each with a detector's boxes as its regions."""
    pairs = ((s.id, s.regions) for s in proposer.propose(samples, share=group.share))
    found = dict(chain(*group.gather(_collect(pairs, len(samples), group))))
    return [replace(sample, regions=found[sample.id]) for sample in samples]


def _collect(pairs: Iterable[tuple], images: int, group: Group) -> list[tuple]:
    """This rank's share of the work, with its progress shown."""
    mine, hidden = [], None if group.is_main else True
    with group.together():
        for pair in tqdm(
            pairs, total=images // group.size, unit="image", leave=False, disable=hidden
        ):
            mine.append(pair)
            group.progress()
    return mine
