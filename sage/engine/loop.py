"""The training loop."""

import logging
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext
from typing import TYPE_CHECKING

from mmengine.runner import BaseLoop

from sage.data.batch import Batch
from sage.data.loader import Stream, training_steps
from sage.device import STOP_SIGNALS
from sage.engine.progress import Timing
from sage.engine.step import Report
from sage.errors import SageError, Stopped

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
        self._unread: deque[tuple[int, Callable[[], Report], list[str], Timing]] = deque()
        self._skips = 0
        self._signalled = False  # this rank was
        self._stopping = False  # all ranks know that one was

    @property
    def iter(self) -> int:
        return self.runner.position.step

    def run(self) -> None:
        runner = self.runner
        steps = range(self.iter, self.max_iters)
        loader = training_steps(self.dataloader, steps, runner.device, runner.workers)
        runner.call_hook("before_train")
        with closing(loader), self._catching_signals():
            while self.iter < self.max_iters and not (self.stop_training or self._stopping):
                started = time.perf_counter()
                batches = next(loader)
                timing = Timing(waited=time.perf_counter() - started)
                self._step(batches, timing)
                self._read_reports(leave=1)
                timing.total = time.perf_counter() - started
                self._score_and_save()
            runner.finish_saving()
        if self._stopping and self.iter < self.max_iters:
            with runner.group.together():
                raise Stopped(
                    f"Stopped and saved at step {self.iter}. Repeat the command to go on."
                )
        runner.call_hook("after_train")

    def _step(self, batches: list[Batch], timing: Timing) -> None:
        runner, step = self.runner, self.iter
        schedule, stream = runner.recipe.schedule, self.dataloader
        if step and schedule.stage(step / self.max_iters) != schedule.stage(
            (step - 1) / self.max_iters
        ):
            self._read_reports(leave=0)  # an unread one keeps the old step alive
            runner.start_stage()
        if step and stream.epoch(step) != stream.epoch(step - 1):
            runner.model.head.new_epoch()
        runner.call_hook("before_train_iter", batch_idx=step, data_batch=batches)
        traced = step + 1 == runner.recipe.runtime.profile_step and runner.group.is_main
        with runner.device.profiling(runner.files.trace) if traced else nullcontext():
            report = runner.step(batches, step, stop=self._signalled)
        files = [path.name for batch in batches for path in batch.paths]
        self._unread.append((step + 1, report, files, timing))
        runner.call_hook("after_train_iter", batch_idx=step, data_batch=batches, outputs=None)
        runner.position.step += 1

    def _score_and_save(self) -> None:
        evaluate = self.iter in self.evaluations or self.stop_training
        if evaluate or self._stopping or self.iter % self.checkpoint_every == 0:
            self._read_reports(leave=0)
            if evaluate:
                self.runner.val()
            self.runner.save_checkpoint()

    def _read_reports(self, leave: int) -> None:
        runner = self.runner
        while len(self._unread) > leave:
            step, collect, files, timing = self._unread.popleft()
            report = collect()
            runner.call_hook("after_report", step=step, report=report, timing=timing)
            self._stopping |= report.stop
            self._skips = self._skips + 1 if report.skipped else 0
            if report.skipped:
                names = [name for part in runner.group.gather(files) for name in part]
                logger.warning(
                    f"Step {step} was skipped: its loss or gradient is not finite. "
                    f"Its images: {', '.join(names)}"
                )
            if self._skips >= MOST_SKIPS:
                self._give_up(step)

    def _give_up(self, step: int) -> None:
        runner = self.runner
        runner.save_model([runner.files.last], runner.step.weights())
        runner.finish_saving()
        with runner.group.together():
            raise SageError(
                f"Stopped at step {step}: {MOST_SKIPS} steps in a row were not finite. The weights "
                f"from before them are in {runner.files.last}. Lower optimizer.lr, or check the "
                "images named above."
            )

    @contextmanager
    def _catching_signals(self) -> Iterator[None]:
        """A signal only raises a flag, which the next step carries to every rank."""

        def note(number: int, frame: object) -> None:
            if self._signalled and number == signal.SIGINT:
                raise KeyboardInterrupt  # a second Ctrl-C does not wait for the save
            self._signalled = True

        numbers = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()
        handlers = {number: signal.signal(number, note) for number in numbers}
        try:
            yield
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
