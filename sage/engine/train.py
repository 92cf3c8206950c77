"""From a recipe to a finished run."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sage.device import select_device
from sage.engine.recipe import Recipe
from sage.engine.runner import SageRunner
from sage.engine.workdir import WorkDir
from sage.errors import SageError
from sage.tasks import get_task

logger = logging.getLogger(__name__)


def train(recipe: Recipe) -> SageRunner:
    """Check everything that can be checked before the work directory is touched, then train."""
    device = select_device(recipe.runtime.device, recipe.runtime.precision)
    files, root = WorkDir(Path(recipe.work_dir)), data_root(recipe)
    weights = recipe.vit_weights
    if isinstance(weights, Path) and not weights.is_file() and not files.checkpoints.exists():
        raise SageError(
            f"The weights '{weights}' are not a file, the timm name of a DINOv2 or DINOv3 ViT, "
            "'pretrained' or 'none'."
        )
    dataset = get_task(recipe.task).read(root)
    fingerprint = f"{dataset.splits['train'].fingerprint()}, {dataset.classes.fingerprint()}"
    recipe = recipe.changed({"data.root": str(root.resolve()), "data.fingerprint": fingerprint})

    with files.locked():
        files.check(recipe)
        with _logging_to(files.log):
            for note in dataset.notes:
                logger.warning(note)
            runner = SageRunner(recipe, dataset, device)
            runner.train()
            logger.info(f"The model is {files.last}")
    return runner


def data_root(recipe: Recipe) -> Path:
    if recipe.data.root is not None:
        return Path(recipe.data.root).expanduser()
    if recipe.data.folder is not None:
        return Path(os.environ.get("SAGE_DATA", "data"), recipe.data.folder)
    raise SageError("This recipe has no dataset of its own. Name a folder with --data.")


@contextmanager
def _logging_to(path: Path) -> Iterator[None]:
    ours, handler = logging.getLogger("sage"), logging.FileHandler(path, encoding="utf-8")
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    level = ours.level
    ours.setLevel(logging.DEBUG)
    ours.addHandler(handler)
    try:
        yield
    finally:
        ours.removeHandler(handler)
        ours.setLevel(level)
        handler.close()
