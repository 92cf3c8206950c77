"""The runner: joins a recipe's data, model and step, and keeps its work directory."""

import copy
import logging
import uuid
from functools import partial
from pathlib import Path
from typing import Any

import torch
from mmengine.logging import MMLogger
from mmengine.runner import Runner

from sage.data.loader import Stream, default_workers
from sage.data.sample import Dataset
from sage.device import Device
from sage.engine.checkpoints import Checkpoints, Position, pack
from sage.engine.loop import TrainLoop
from sage.engine.progress import ProgressHook
from sage.engine.recipe import Recipe
from sage.engine.step import TrainStep
from sage.engine.workdir import WorkDir
from sage.files import write_json
from sage.inference.predictor import Predictor
from sage.models.file import check_fit, write_model
from sage.models.model import Model
from sage.tasks import get_task

logger = logging.getLogger(__name__)


class SageRunner(Runner):
    """MMEngine supplies the hooks and the logging back ends. The step and the checkpoints are ours,
    since the stock ones wait for the device at every step, are not atomic, and are pickled."""

    def __init__(self, recipe: Recipe, dataset: Dataset, device: Device) -> None:
        self.recipe, self.dataset, self.device = recipe, dataset, device
        self.task, self.files = get_task(recipe.task), WorkDir(Path(recipe.work_dir))
        self.checkpoints = Checkpoints(self.files.checkpoints, recipe.runtime.keep_checkpoints)
        workers = recipe.runtime.workers
        self.workers = default_workers(device) if workers is None else workers
        self.position = Position()

        torch.manual_seed(recipe.train.seed)
        resuming = bool(self.checkpoints.paths())
        model = Model(recipe.spec(dataset.classes), False if resuming else recipe.vit_weights)
        # Scoring has its own copy, so that it never disturbs compiled blocks or recorded graphs.
        self.scored_model = copy.deepcopy(model)
        super().__init__(
            model,
            recipe.work_dir,
            custom_hooks=copy.deepcopy(recipe.custom_hooks),
            visualizer=copy.deepcopy(recipe.visualizer),
            env_cfg={"mp_cfg": {"mp_start_method": "fork", "opencv_num_threads": 0}},
            randomness={"seed": recipe.train.seed},
            experiment_name=f"{self.files.path.name}_{uuid.uuid4().hex[:6]}",
            cfg=recipe.model_dump(),
        )
        self.logger = logger

        train = dataset.splits["train"]
        steps = recipe.train.total_steps(len(train))
        self.step = TrainStep(model, recipe, device, steps)
        self.stream = make_stream(recipe, dataset)
        self._train_loop = TrainLoop(self, self.stream, steps)

    def train(self) -> Model:
        """Train to the end, from the newest checkpoint if there is one."""
        self._restore()
        if self.iter == self.max_iters:
            logger.info(f"This run is already complete: {self._headline()}")
            return self.model
        splits, stream = self.dataset.splits, self.stream
        logger.info(
            f"Training {self.recipe.task} on {self.device}, {self.step.path}\n"
            f"  data: {len(splits['train'])} training and {len(splits['val'])} validation images, "
            f"{len(self.dataset.classes)} classes\n"
            f"  model: {self.recipe.model.size}, weights {self.recipe.model.weights}, "
            f"{sum(p.numel() for p in self.model.parameters()) / 1e6:.1f}M parameters\n"
            f"  {self.max_iters} steps of {stream.batch} images at {self.recipe.image.size} px, "
            f"{stream.micro_batch} at a time"
        )
        self.call_hook("before_run")
        try:
            self.train_loop.run()
        finally:
            self.call_hook("after_run")
            self.visualizer.close()
        return self.model

    def val(self) -> dict[str, float]:
        """Score the current weights, and save them as the last model and perhaps the best."""
        self.call_hook("before_val")
        weights, spec = self.step.updater.weights(), self.model.spec
        self.scored_model.load_state_dict(weights)
        predictor = Predictor(self.scored_model, self.device, self.workers)
        self.position.metrics = metrics = predictor.evaluate(self.dataset.splits["val"])
        self.scored_model.cpu()

        logger.info(f"step {self.iter}/{self.max_iters}  {self._headline()}")
        self.visualizer.add_scalars({f"val/{k}": v for k, v in metrics.items()}, self.iter)
        paths, score = [self.files.last], metrics[self.task.headline[0]]
        if self.position.best is None or score >= self.position.best:
            self.position.best = score
            paths.append(self.files.best)
        for path in paths:
            write_model(path, spec, self.scored_model.state_dict(), step=self.iter, metrics=metrics)
        write_json(self.files.metrics, metrics)
        self.call_hook("after_val_epoch", metrics=metrics)
        self.call_hook("after_val")
        return metrics

    def save_checkpoint(self) -> None:
        updater = self.step.updater
        self.checkpoints.save(
            self.model.spec, pack(updater.weights(), updater.state()), self.position
        )

    def _restore(self) -> None:
        if (newest := self.checkpoints.newest()) is None:
            return
        path, self.position, saved = newest
        live = pack(self.step.updater.weights(), self.step.updater.state())
        check_fit(path, saved, live)
        for name, tensor in live.items():
            tensor.copy_(saved[name])
        logger.info(f"Resumed at step {self.iter} from {path}")

    def _headline(self) -> str:
        return "  ".join(f"{name} {self.position.metrics[name]:.3f}" for name in self.task.headline)

    # What follows switches off the parts of the stock runner that SAGE does in its own way.

    def build_logger(self, log_level: str = "INFO") -> MMLogger:
        return MMLogger.get_instance("sage", log_level="ERROR")

    def wrap_model(self, model_wrapper_cfg: Any, model: Model) -> Model:
        return model

    def register_default_hooks(self, hooks: Any = None) -> None:
        self.register_hook(ProgressHook(self.recipe.runtime.log_every, self.recipe.train.batch))

    def dump_config(self) -> None:
        self.files.write_config(self.recipe)

    def _log_env(self, env_cfg: Any) -> None:
        logger.debug(f"torch {torch.__version__}")


def make_stream(recipe: Recipe, dataset: Dataset) -> Stream:
    """Micro-batches are all of one size: the largest allowed that divides the batch."""
    batch = recipe.train.batch
    most = min(recipe.runtime.micro_batch or batch, batch)
    micro_batch = next(size for size in range(most, 0, -1) if batch % size == 0)
    augment = partial(get_task(recipe.task).augment, recipe.image)
    return Stream(dataset.splits["train"], augment, recipe.train.seed, batch, micro_batch)
