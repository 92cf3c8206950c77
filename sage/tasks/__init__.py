"""One record a task. Nothing outside this folder branches on a task's name."""

from sage.errors import SageError
from sage.tasks.base import Task
from sage.tasks.classify import ClassifyTask
from sage.tasks.keypoint import KeypointTask
from sage.tasks.objects import ObjectTask
from sage.tasks.oriented import OrientedTask
from sage.tasks.panoptic import PanopticTask
from sage.tasks.semantic import SemanticTask

__all__ = ["TASKS", "Task", "get_task"]

TASKS: dict[str, Task] = {
    "detect": ObjectTask(masks=False),
    "instance": ObjectTask(masks=True),
    "semantic": SemanticTask(),
    "panoptic": PanopticTask(),
    "keypoint": KeypointTask(),
    "oriented": OrientedTask(),
    "classify": ClassifyTask(),
}


def get_task(name: str) -> Task:
    if name not in TASKS:
        raise SageError(f"Unknown task '{name}'. Choose from {', '.join(TASKS)}.")
    return TASKS[name]
