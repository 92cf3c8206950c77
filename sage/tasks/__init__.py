"""One record a task. Nothing outside this folder branches on a task's name."""

from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sage.errors import SageError

if TYPE_CHECKING:
    from sage.tasks.base import Task

TASKS: dict[str, tuple[Any, ...]] = {
    "detect": ("boxes", "objects.ObjectTask", False),
    "instance": ("masks", "objects.ObjectTask", True),
    "semantic": ("regions", "semantic.SemanticTask"),
    "panoptic": ("segments", "panoptic.PanopticTask"),
    "keypoint": ("keypoints", "keypoint.KeypointTask"),
    "oriented": ("rotated", "oriented.OrientedTask"),
    "classify": ("classes", "classify.ClassifyTask"),
    "pdfnet": ("foreground", "salient.SalientTask", "pdfnet"),
    "saf_sd": ("foreground", "salient.SalientTask", "saf_sd"),
    "ospc": ("regions", "ospc.OspcTask"),
    "emlr": ("images", "emlr.EmlrTask"),
}
"""What each needs of a dataset, its class and its arguments. It is imported when asked for."""


def need_of(name: str) -> str:
    """A key of `sage.data.needs.NEEDS`."""
    if name not in TASKS:
        raise SageError(f"Unknown task '{name}'. Choose from {', '.join(TASKS)}.")
    return TASKS[name][0]


@cache
def get_task(name: str) -> "Task":
    need, (_, place, *arguments) = need_of(name), TASKS[name]
    module, kind = place.split(".")
    task = getattr(import_module(f"{__name__}.{module}"), kind)(*arguments)
    task.need = need
    return task


def score_files(
    name: str, truth: Path, predictions: Path, labels: dict[str, Any], extras: dict[str, Any]
) -> dict[str, float]:
    """For `sage score`. `labels` are data settings, and `extras` go to the saliency scorer."""
    from sage.data.settings import DataSettings
    from sage.metrics.saliency_files import score_folders

    if name == "salient":
        return score_folders(truth, predictions, **extras)
    if any(extras.values()):
        raise SageError("--images and --curves are for 'sage score salient'.")
    import_module("sage.device")  # it prepares the environment that torch starts in
    return get_task(name).score_files(truth, predictions, DataSettings(**labels))
