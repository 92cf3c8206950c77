"""Looking at a dataset for a task, or for whichever suits it. This needs no torch."""

from pathlib import Path
from typing import Any

from sage.data.needs import best_need
from sage.data.opening import RECIPES, nothing_found, open_dataset, prepared, read_dataset
from sage.data.settings import DataSettings
from sage.data.split import Dataset
from sage.data.summary import summarise
from sage.tasks import need_of


def inspect(source: Path, task: str | None, labels: dict[str, Any]) -> tuple[Dataset, dict]:
    """The dataset, and its summary. `labels` are data settings."""
    settings = DataSettings(**labels)
    if task is not None:
        dataset = open_dataset(source, need_of(task), settings)
    elif (found := read_dataset(source, None, settings)) is None:
        raise nothing_found(source, settings)
    else:
        task = RECIPES[best_need(found)]
        dataset = prepared(found, need_of(task), source)
        if need_of(task) == "images":
            dataset.notes.append("No labels were recognised, so this serves only to pre-train.")
    return dataset, {"task": task} | summarise(dataset, need_of(task))
