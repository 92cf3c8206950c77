"""One training step, on the fastest path that the device offers."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from sage.data.batch import Batch
from sage.device import Device, Recorder
from sage.engine.cluster.group import Group
from sage.engine.phases import Phases, Replay
from sage.engine.recipe import Recipe
from sage.engine.step import Report, Step, blocks_of
from sage.engine.updater import Updater
from sage.errors import first_line
from sage.models.model import Model
from sage.ops.constants import pin_constants

logger = logging.getLogger(__name__)

GRAPHS_AFTER = 20
"""Recording costs about as much as a few steps."""


class FastStep(Step):
    """Each rank holds the whole model. Gradients are summed between the recorded parts."""

    def __init__(
        self, model: Model, recipe: Recipe, device: Device, group: Group, steps: int
    ) -> None:
        super().__init__(model, recipe, device, group, steps)
        self.updater = Updater(model, recipe.optimizer, recipe.train.ema, device)
        self.phases = Phases(self.updater.shadow.model, self.updater, device)
        self.blocks = [block for block in blocks_of(self.phases.model) if block.worth_compiling]

        runtime = recipe.runtime
        self.compiled = False
        if _wanted(runtime.compile, steps, device.compile_after):
            self._compile()
        self.recorder = device.recorder() if _wanted(runtime.graphs, steps, GRAPHS_AFTER) else None
        if self.recorder is None and runtime.graphs is True:
            logger.warning(f"Running without graphs: a {device.kind} device cannot record them.")
        self._replays: dict[tuple, Replay | None] = {}
        self._solutions: dict[tuple, Tensor | None] = {}  # from each shape's warm-up
        self._update: Callable[[], None] | None = None

    @property
    def path(self) -> str:
        parts = ["compiled blocks"] * self.compiled + ["graphs"] * (self.recorder is not None)
        return " and ".join(parts) or "eager"

    def __call__(
        self, batches: Sequence[Batch], step: int, stop: bool = False
    ) -> Callable[[], Report]:
        progress = step / self.steps
        self.phases.model.set_progress(progress)
        self.updater.prepare(step, self.recipe.schedule.factor(progress), stop)
        self.phases.totals = self.totals(batches)
        for batch in batches:
            if batch.signature not in self._replays:
                self._replays[batch.signature] = self._prepare_for(batch)
            self.phases.run(batch, self._replays[batch.signature])
            self.group.progress()
        self.model.head.settle(self.group.add_up)
        self.group.add_up(self.updater.sums)
        self._apply()
        collect = self.device.read_later(self.updater.report)
        return lambda: self._report(collect())

    def weights(self) -> dict[str, Tensor]:
        return self.updater.weights()

    def state(self) -> dict[str, Tensor]:
        return self.updater.state()

    def restore(self, weights: dict[str, Tensor], state: dict[str, Tensor]) -> None:
        for live, saved in ((self.weights(), weights), (self.state(), state)):
            for name, tensor in live.items():
                tensor.copy_(saved[name])

    def _report(self, values: np.ndarray) -> Report:
        *losses, stops, norm, skipped = values.tolist()
        named = dict(zip(self.phases.loss_names, losses, strict=False))
        return Report(named, norm, skipped > 0, stops > 0)

    def _apply(self) -> None:
        if self._update is not None:
            return self._update()
        self.updater.update()
        if self.recorder is not None:  # that call was the warm-up
            with self._or_without_graphs():
                _, self._update = self.recorder.record(self.updater.update)

    def _prepare_for(self, batch: Batch) -> Replay | None:
        """Compile and record for a shape. Whatever fails is given up, and the run goes on."""
        if self.recorder is not None:
            with self._or_without_graphs(), self._leaving_no_trace():
                if batch.signature not in self._solutions:
                    self._warm_up(self.recorder, batch)
                return Replay(self.phases, self.recorder, batch, self._solutions[batch.signature])
        if self.compiled:
            with self._leaving_no_trace():
                self._rehearse(batch)
        return None

    def _warm_up(self, recorder: Recorder, batch: Batch) -> None:
        # Graphs hold a step's worth of memory that an eager pass cannot use. So they go first,
        # and are recorded again, with no warm-up, when their shapes next come.
        self._drop_graphs(recorder)
        recorder.warm_up(lambda: self._solutions.update({batch.signature: self._rehearse(batch)}))
        pin_constants()

    def _drop_graphs(self, recorder: Recorder) -> None:
        self.device.synchronize()
        self._replays.clear()
        self._update = self.phases.pending = None
        recorder.release()

    def _rehearse(self, batch: Batch) -> Tensor | None:
        try:
            return self.phases.run(batch)
        except Exception as error:
            if not self.compiled or isinstance(error, torch.OutOfMemoryError):
                raise
            logger.warning(f"Running without compilation, which failed: {first_line(error)}")
        self._uncompile()
        return self.phases.run(batch)

    @contextmanager
    def _leaving_no_trace(self) -> Iterator[None]:
        touched = [self.updater.sums, *self.model.buffers()]
        before = [tensor.clone() for tensor in touched]
        try:
            yield
        finally:
            torch._foreach_copy_(touched, before)

    @contextmanager
    def _or_without_graphs(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            logger.warning(f"Running without graphs, since recording failed: {first_line(error)}")
            recorder, self.recorder = self.recorder, None
            assert recorder is not None
            self._drop_graphs(recorder)

    def _compile(self) -> None:
        # One class of block is compiled once for each shape that it meets.
        torch._dynamo.config.cache_size_limit = max(torch._dynamo.config.cache_size_limit, 64)
        for block in self.blocks:
            block.forward = torch.compile(block.forward, dynamic=False)
        self.compiled = True

    def _uncompile(self) -> None:
        for block in self.blocks:
            del block.forward
        self.compiled = False


def _wanted(setting: bool | str, steps: int, pays_after: int | None) -> bool:
    return pays_after is not None and steps >= pays_after if setting == "auto" else bool(setting)
