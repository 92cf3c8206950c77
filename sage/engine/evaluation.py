"""Reading and scoring a dataset, with each rank doing a share."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from sage.data.formats.layout import DataSettings
from sage.data.sample import Classes, Sample
from sage.data.split import Dataset
from sage.engine.cluster.group import Group
from sage.inference.predictor import Predictor
from sage.inference.regions import Proposer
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
    """The same metrics on every rank. Results travel over the network, not through files."""
    task, classes, mine = predictor.task, predictor.model.spec.classes, {}
    with group.together():
        for sample, prediction in predictor.predict(samples, share=group.share):
            mine[sample.id] = task.summarise(sample, prediction, classes)
            group.progress()
    found = {key: value for part in group.gather_on_main(mine) for key, value in part.items()}
    return group.on_main(lambda: task.score(samples, found, classes))


def with_detections(proposer: Proposer, samples: Sequence[Sample], group: Group) -> list[Sample]:
    """The samples, each with a detector's boxes as its regions."""
    mine = {}
    with group.together():
        for sample in proposer.propose(samples, share=group.share):
            mine[sample.id] = sample.regions
            group.progress()
    found = {key: value for part in group.gather(mine) for key, value in part.items()}
    return [replace(sample, regions=found[sample.id]) for sample in samples]
