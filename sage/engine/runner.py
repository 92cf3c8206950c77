"""The runner: joins a recipe's data, model and step, and keeps its work directory."""

import copy
import gc
import logging
import uuid
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.logging import MMLogger
from mmengine.runner import Runner
from torch import Tensor

from sage.data.loader import Stream, default_workers
from sage.data.split import Dataset
from sage.device import Device
from sage.engine.checkpoints import Checkpoint, Checkpoints, Position
from sage.engine.cluster.group import Group
from sage.engine.evaluation import score, summaries
from sage.engine.fast_step import FastStep
from sage.engine.history import History
from sage.engine.loop import TrainLoop
from sage.engine.progress import ProgressHook
from sage.engine.recipe import Recipe
from sage.engine.reporting import write_report
from sage.engine.step import Step
from sage.engine.workdir import WorkDir
from sage.engine.zero_step import ZeroStep
from sage.errors import SageError, first_line
from sage.files import write_json
from sage.inference.predictor import Predictor
from sage.models.file import check_fit, load_model, without_training_parts, write_model
from sage.models.model import Model
from sage.models.transfer import transfer
from sage.tasks import get_task

logger = logging.getLogger(__name__)


class SageRunner(Runner):
    """MMEngine supplies the hooks and the logging back ends. The step and the checkpoints are ours,
    since the stock ones wait for the device at every step, are not atomic, and are pickled."""

    model: Model

    def __init__(self, recipe: Recipe, dataset: Dataset, device: Device, group: Group) -> None:
        self.recipe, self.dataset, self.device, self.group = recipe, dataset, device, group
        self.task, self.files = get_task(recipe.task), WorkDir(Path(recipe.work_dir))
        self.checkpoints = Checkpoints(self.files.checkpoints, recipe.runtime.keep_checkpoints)
        workers = recipe.runtime.workers
        self.workers = default_workers(device, group.on_this_node) if workers is None else workers

        with group.together(), group.patiently():
            saved = self.checkpoints.newest()
            model = self._build_model(saved)
        self.position = Position() if saved is None else saved.position
        if len(set(group.gather(self.position.step))) > 1:
            raise SageError(f"The ranks see different checkpoints in {self.files.checkpoints}.")
        if saved is None:
            group.on_main(self.files.set_models_aside)
        self.history = History(self.files.history, self.position.step)
        # Scoring has its own copy, so that it never disturbs graphs, compiled blocks or shards.
        self.scored_model = copy.deepcopy(model)
        super().__init__(
            model,
            recipe.work_dir,
            custom_hooks=copy.deepcopy(recipe.custom_hooks),
            visualizer={"type": "Visualizer"} | copy.deepcopy(recipe.visualizer or {}),
            experiment_name=f"{self.files.path.name}_{uuid.uuid4().hex[:6]}",
            cfg=recipe.model_dump(),
        )
        self.logger = logger

        steps = recipe.train.total_steps(len(dataset.splits["train"]))
        self.step = self._build_step(model, steps)
        if saved is not None:
            self.step.restore(saved.weights, saved.state)
        self.stream = make_stream(recipe, dataset, group)
        self._train_loop = TrainLoop(self, self.stream, steps)

    def _build_model(self, saved: Checkpoint | None) -> Model:
        """Only rank 0 fetches the ViT's weights. The step sends them to the others."""
        torch.manual_seed(self.recipe.train.seed)
        pretrained = saved is None and self.group.is_main and self.recipe.vit_weights
        side = int(np.median(self.dataset.splits["train"].sizes.max(1)))
        spec = self.recipe.spec(self.dataset.classes, held_out=self.dataset.held_out, side=side)
        model = Model(spec, pretrained)
        if saved is not None:
            check_fit(self.files.checkpoints, saved.weights, model.state_dict())
            model.load_state_dict(saved.trained_weights)
        elif self.group.is_main:
            if init := self.recipe.model.init:
                logger.info(f"Starting from {init}\n{transfer(load_model(Path(init)), model)}")
            model.head.start(model.backbone)
        return model

    def _build_step(self, model: Model, steps: int) -> Step:
        kind = ZeroStep if self.recipe.runtime.zero else FastStep
        return kind(model, self.recipe, self.device, self.group, steps)

    def start_stage(self) -> None:
        """Go on with a fresh model and optimiser, and whatever the head carries over."""
        carried = self.model.head.next_stage(self.step.weights())
        torch.manual_seed(self.recipe.train.seed + self.iter)
        self.model = Model(self.model.spec)
        self.model.load_state_dict(carried, strict=False)
        self.step.close()
        del carried, self.step
        gc.collect()  # before the new step takes its memory
        self.step = self._build_step(self.model, self.max_iters)
        logger.info(f"A new stage begins at step {self.iter + 1}, with a fresh model and optimiser")

    def train(self) -> Model:
        """Train to the end, from the newest checkpoint if there is one."""
        if self.iter == self.max_iters:
            logger.info(f"This run is already complete: {self._headline()}")
            return self.model
        if self.iter:
            logger.info(f"Resumed at step {self.iter}")
        splits, stream, chosen = self.dataset.splits, self.stream, self.recipe.model
        logger.info(
            f"Training {self.recipe.task} on {self.group.size} x {self.device}, {self.step.path}\n"
            f"  data: {len(splits['train'])} training samples, {len(splits['val'])} to score, "
            f"{len(self.dataset.classes)} classes\n"
            f"  model: {chosen.size}, weights {chosen.init or chosen.weights}, "
            f"{sum(p.numel() for p in self.scored_model.parameters()) / 1e6:.1f}M parameters\n"
            f"  {self.max_iters} steps of {stream.batch} images at {self.recipe.image.size} px, "
            f"{stream.micro_batch} at a time"
        )
        self.call_hook("before_run")
        try:
            self.train_loop.run()
        finally:
            self.checkpoints.wait()
            self.call_hook("after_run")
            self.visualizer.close()
        return self.model

    def val(self) -> dict[str, float]:
        """Score the current weights, and save them as the last model and perhaps the best."""
        self.call_hook("before_val")
        self.scored_model.load_state_dict(self.step.weights())
        predictor = Predictor(self.scored_model, self.device, self.workers)
        self.group.copy_from_main(self.scored_model.buffers())  # batch statistics differ by rank
        samples = self.dataset.splits["val"]
        found = summaries(predictor, samples, self.group)
        self.position.metrics = metrics = score(predictor, samples, found, self.group)
        logger.info(f"step {self.iter}/{self.max_iters}  {self._headline()}")

        paths, leading = [self.files.last], metrics[self.task.headline[0]]
        if self.position.best is None or self.task.last_is_best or leading >= self.position.best:
            self.position.best = leading
            paths.append(self.files.best)
        self.save_model(paths, self.scored_model.state_dict(), metrics=metrics)
        with self.group.together(), self.group.patiently():
            if self.group.is_main:
                write_json(self.files.metrics, metrics)
                self.record(self.iter, {f"val/{k}": v for k, v in metrics.items() if "/" not in k})
                try:
                    write_report(self, predictor, found)
                except Exception as error:  # a picture is not worth a run
                    logger.warning(f"The report was not written: {error!r}")
        self.scored_model.cpu()
        self.call_hook("after_val_epoch", metrics=metrics)
        self.call_hook("after_val")
        return metrics

    def record(self, step: int, values: dict[str, float]) -> None:
        """For the report and MMEngine's back ends. Only rank 0 calls this."""
        self.history.add(step, values)
        self.visualizer.add_scalars(values, step)

    def save_model(self, paths: list[Path], weights: dict[str, Tensor], **details: Any) -> None:
        with self.group.together():
            for path in paths if self.group.is_main else ():
                write_model(
                    path,
                    self.model.spec,
                    without_training_parts(weights),
                    step=self.iter,
                    **details,
                )

    def save_checkpoint(self) -> None:
        checkpoint = Checkpoint(self.position, self.step.weights(), self.step.state())
        self.group.on_main(lambda: self.checkpoints.save(self.model.spec, checkpoint))

    def finish_saving(self) -> None:
        self.group.on_main(self.checkpoints.wait)

    def _headline(self) -> str:
        return "  ".join(f"{name} {self.position.metrics[name]:.3f}" for name in self.task.headline)

    # What follows switches off the parts of the stock runner that SAGE does in its own way.

    def setup_env(self, env_cfg: Any) -> None:
        self._rank, self._world_size = self.group.rank, self.group.size
        self._distributed = self.group.connected
        self._timestamp = "logs"  # it names the back ends' folder, which a resumed run shares

    def set_randomness(self, seed: Any) -> None:
        self._seed, self._deterministic = self.recipe.train.seed, False

    def build_logger(self, log_level: str = "INFO") -> MMLogger:
        return MMLogger.get_instance(self.experiment_name, log_level="ERROR")

    def wrap_model(self, model_wrapper_cfg: Any, model: Model) -> Model:
        return model

    def register_default_hooks(self, hooks: Any = None) -> None:
        if self.group.is_main:
            self.register_hook(ProgressHook(self.recipe.runtime.log_every, self.recipe.train.batch))

    def register_custom_hooks(self, hooks: list[dict]) -> None:
        try:
            super().register_custom_hooks(hooks)
        except (KeyError, TypeError) as error:
            raise SageError(f"Cannot build the custom_hooks: {first_line(error)}") from None

    def build_visualizer(self, visualizer: dict) -> Any:
        try:
            built = super().build_visualizer(visualizer)
            built.add_scalars({}, 0)  # a back end imports its package at first use
        except Exception as error:
            raise SageError(f"Cannot build the visualizer: {first_line(error)}") from None
        return built

    def dump_config(self) -> None:
        self.group.on_main(lambda: self.files.write_config(self.recipe))

    def _log_env(self, env_cfg: Any) -> None:
        logger.debug(f"torch {torch.__version__}")


def make_stream(recipe: Recipe, dataset: Dataset, group: Group) -> Stream:
    """Micro-batches are all of one size: the largest allowed that divides a rank's share."""
    batch, seed = recipe.train.batch, recipe.train.seed
    share = batch // group.size
    most = min(recipe.runtime.micro_batch or share, share)
    micro_batch = next(size for size in range(most, 0, -1) if share % size == 0)
    augment = partial(get_task(recipe.task).augment, recipe.image, dataset.classes)
    return Stream(
        dataset.splits["train"], augment, seed, batch, micro_batch, group.rank, group.size
    )
