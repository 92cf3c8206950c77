"""The training loop."""

import logging
import time
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING

from mmengine.runner import BaseLoop

from sage.data.batch import Batch
from sage.data.loader import Stream, training_steps
from sage.engine.step import Report
from sage.errors import SageError, some

if TYPE_CHECKING:
    from sage.engine.runner import SageRunner

logger = logging.getLogger(__name__)

MOST_SKIPS = 10
"""This many skipped steps in a row end the run."""


class TrainLoop(BaseLoop):
    """Steps through the stream. Reports are read one step late, so the device never idles."""

    runner: "SageRunner"
    epoch, max_epochs = 0, 1  # what MMEngine's hooks expect of a loop that counts steps

    def __init__(self, runner: "SageRunner", stream: Stream, steps: int) -> None:
        super().__init__(runner, stream)
        self.max_iters = steps
        self.stop_training = False  # a hook may set this
        runtime = runner.recipe.runtime
        count = runtime.evaluations
        self.evaluations = {-(-steps * k // count) for k in range(1, count + 1)}
        self.checkpoint_every = runtime.checkpoint_every or min(max(steps // 10, 50), 1000)
        self._unread: deque[tuple[int, Callable[[], Report], list[str], float]] = deque()
        self._skips = 0

    @property
    def iter(self) -> int:
        return self.runner.position.step

    def run(self) -> None:
        runner = self.runner
        steps = range(self.iter, self.max_iters)
        loader = training_steps(self.dataloader, steps, runner.device, runner.workers)
        runner.call_hook("before_train")
        while self.iter < self.max_iters and not self.stop_training:
            started = time.perf_counter()
            batches = next(loader)
            self._step(batches, waited=time.perf_counter() - started)

            evaluate = self.iter in self.evaluations or self.stop_training
            save = evaluate or self.iter % self.checkpoint_every == 0
            self._read_reports(leave=0 if save else 1)
            if evaluate:
                runner.val()
            if save:
                runner.save_checkpoint()
        runner.call_hook("after_train")

    def _step(self, batches: list[Batch], waited: float) -> None:
        runner, step = self.runner, self.iter
        runner.call_hook("before_train_iter", batch_idx=step, data_batch=batches)
        report = runner.step(batches, step)
        files = [sample.path.name for batch in batches for sample in batch.samples]
        self._unread.append((step + 1, report, files, waited))
        runner.call_hook("after_train_iter", batch_idx=step, data_batch=batches, outputs=None)
        runner.position.step += 1

    def _read_reports(self, leave: int) -> None:
        while len(self._unread) > leave:
            step, collect, files, waited = self._unread.popleft()
            report = collect()
            self.runner.call_hook("after_report", step=step, report=report, waited=waited)
            self._skips = self._skips + 1 if report.skipped else 0
            if report.skipped:
                logger.warning(
                    f"Step {step} was skipped: its loss or gradient is not finite. "
                    f"Its images: {some(files, limit=64)}"
                )
            if self._skips >= MOST_SKIPS:
                raise SageError(
                    f"Stopped at step {step}: {MOST_SKIPS} steps in a row were not finite. "
                    "Lower optimizer.lr, or check the images named above."
                )
