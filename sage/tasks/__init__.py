"""One record a task. Nothing outside this folder branches on a task's name."""

from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sage.errors import SageError

if TYPE_CHECKING:
    from sage.tasks.base import Task

TASKS: dict[str, tuple[Any, ...]] = {
    "detect": ("objects", "ObjectTask", False),
    "instance": ("objects", "ObjectTask", True),
    "semantic": ("semantic", "SemanticTask"),
    "panoptic": ("panoptic", "PanopticTask"),
    "keypoint": ("keypoint", "KeypointTask"),
    "oriented": ("oriented", "OrientedTask"),
    "classify": ("classify", "ClassifyTask"),
    "pdfnet": ("salient", "SalientTask", "pdfnet", ("s_measure", "weighted_f", "mae")),
    "saf_sd": ("salient", "SalientTask", "saf_sd", ("f_beta", "miou", "s_measure", "weighted_f")),
    "ospc": ("ospc", "OspcTask"),
    "emlr": ("emlr", "EmlrTask"),
}
"""Each one's module, class and arguments. A task is imported when it is asked for."""


@cache
def get_task(name: str) -> "Task":
    if name not in TASKS:
        raise SageError(f"Unknown task '{name}'. Choose from {', '.join(TASKS)}.")
    module, kind, *arguments = TASKS[name]
    return getattr(import_module(f"{__name__}.{module}"), kind)(*arguments)


def score_files(
    name: str, truth: Path, predictions: Path, labels: dict[str, Any], extras: dict[str, Any]
) -> dict[str, float]:
    """For `sage score`. `labels` are data settings, and `extras` go to the saliency scorer."""
    from sage.data.formats.layout import DataSettings
    from sage.metrics.saliency_files import score_folders

    if name == "salient":
        return score_folders(truth, predictions, **extras)
    if any(extras.values()):
        raise SageError("--images and --curves are for 'sage score salient'.")
    import_module("sage.device")  # it prepares the environment that torch starts in
    return get_task(name).score_files(truth, predictions, DataSettings(**labels))
