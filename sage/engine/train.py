"""From a recipe to a finished run."""

import logging
import os
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from sage.data.split import Dataset
from sage.device import Device
from sage.engine.choices import choose, fitting_micro_batch
from sage.engine.cluster.group import Group, joined
from sage.engine.evaluation import read_checked
from sage.engine.recipe import Recipe, load_recipe
from sage.engine.runner import SageRunner
from sage.engine.workdir import WorkDir
from sage.errors import SageError
from sage.tasks import get_task

logger = logging.getLogger(__name__)


def train(recipe: Recipe) -> SageRunner:
    """Check everything that can be checked before the work directory is touched, then train."""
    runtime, files = recipe.runtime, WorkDir(Path(recipe.work_dir))
    with (
        joined(runtime.device, runtime.precision, runtime.stuck_after) as (device, group),
        ExitStack() as held,
    ):
        check_recipe(recipe, group.size)
        root = data_root(recipe)
        dataset = read_checked(get_task(recipe.task), root, group, recipe.data)
        fingerprint = f"{dataset.fingerprint}, {dataset.classes.fingerprint()}"
        if len(set(group.gather(fingerprint))) > 1:
            raise SageError(f"The nodes do not all have the same data in {root}.")
        recipe, chosen = _with_choices(recipe, dataset, device, group)
        recipe = recipe.changed(
            {
                "data": recipe.data.inside(root).model_dump()
                | {"root": str(root.resolve()), "fingerprint": fingerprint}
            }
        )

        with group.together():
            if group.is_main:
                held.enter_context(files.locked())
                files.check(recipe)
                held.enter_context(_logging_to(files.log))
        _check_shared(files, group)
        for note in dataset.notes:
            logger.warning(note)
        if chosen:
            listed = ", ".join(f"{key}={value}" for key, value in chosen.items())
            logger.info(f"Chosen for this device and dataset, unless you set them: {listed}")
        runner = SageRunner(recipe, dataset, device, group)
        runner.train()
        logger.info(f"The model is {files.best}, and the report {files.report}")
    return runner


def _with_choices(
    recipe: Recipe, dataset: Dataset, device: Device, group: Group
) -> tuple[Recipe, dict[str, Any]]:
    def decide() -> dict[str, Any]:
        earlier = WorkDir(Path(recipe.work_dir)).choices()
        chosen = choose(recipe, dataset.splits["train"], device, group.size)
        return chosen | {key: earlier[key] for key in recipe.automatic if key in earlier}

    chosen = group.on_main(decide)
    recipe = recipe.changed(chosen).filled_in()
    _check_batch(recipe, group.size)
    if recipe.runtime.micro_batch is None:
        fitting = min(group.gather(fitting_micro_batch(recipe, device)))
        if fitting < recipe.train.batch // group.size:
            recipe = recipe.changed({"runtime.micro_batch": fitting})
    return recipe, chosen


def _check_batch(recipe: Recipe, devices: int) -> None:
    if recipe.train.batch % devices:
        raise SageError(
            f"A batch of {recipe.train.batch} images cannot be shared equally among {devices} "
            f"devices. Set --batch to a multiple of {devices}."
        )


def check_recipe(recipe: Recipe, devices: int) -> None:
    """What can be known to be wrong without reading any data."""
    if "train.batch" not in recipe.automatic:
        _check_batch(recipe, devices)
    weights, resumes = recipe.vit_weights, WorkDir(Path(recipe.work_dir)).checkpoints.exists()
    if isinstance(weights, Path) and not weights.is_file() and not resumes:
        raise SageError(
            f"The weights '{weights}' are not a file, the timm name of this recipe's encoder, "
            "'pretrained' or 'none'."
        )


def data_root(recipe: Recipe) -> Path:
    if recipe.data.root is not None:
        return Path(recipe.data.root).expanduser()
    if recipe.data.folder is not None:
        return Path(os.environ.get("SAGE_DATA", "data"), recipe.data.folder)
    raise SageError("This recipe has no dataset of its own. Name a folder with --data.")


def usual_data(model: Path, recipe_name: str | None = None) -> Path:
    """The named recipe's dataset or, failing that, the dataset of the run that holds the model."""
    recipes = [] if recipe_name is None else [load_recipe(recipe_name)]
    recipes += [
        run.recipe() for run in map(WorkDir, model.resolve().parents[:2]) if run.holds_a_run()
    ]
    for recipe in recipes:
        if recipe.data.root or recipe.data.folder:
            return data_root(recipe)
    raise SageError(f"{model} is not in its run's folder, so name the dataset with --data.")


def _check_shared(files: WorkDir, group: Group) -> None:
    """Every rank resumes from the checkpoints that rank 0 writes, so each must see them."""
    if group.size == group.on_this_node:
        return
    # A new name, of which no network file system can have cached the absence.
    token = files.path / group.on_main(lambda: f".{uuid.uuid4().hex}")
    group.on_main(token.touch)
    blind = [rank for rank, seen in enumerate(group.gather(token.exists())) if not seen]
    group.on_main(token.unlink)
    if blind:
        raise SageError(
            f"Rank {blind[0]} does not see what rank 0 writes in {files.path}. "
            "Set --work-dir to a folder that all nodes share."
        )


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
