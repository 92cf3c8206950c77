"""Reading and scoring a dataset, with each rank doing a share."""

from pathlib import Path

from sage.data.images import check_images
from sage.data.sample import Classes, Dataset, Split
from sage.engine.cluster.group import Group
from sage.inference.predictor import Predictor
from sage.tasks import Task


def read_checked(task: Task, root: Path, group: Group, classes: Classes | None = None) -> Dataset:
    with group.together():
        dataset = task.read(root, classes)
        for split in dataset.splits.values():
            check_images(split, group.share, group.progress)
    return dataset


def evaluate(predictor: Predictor, samples: Split, group: Group) -> dict[str, float]:
    """The same metrics on every rank. Predictions travel over the network, not through files."""
    mine = {}
    with group.together():
        for sample, prediction in predictor.predict(samples, share=group.share):
            mine[sample.id] = prediction
            group.progress()
    found = {key: value for part in group.gather_on_main(mine) for key, value in part.items()}
    return group.on_main(lambda: predictor.task.score(samples, found, predictor.model.spec.classes))
