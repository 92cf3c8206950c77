"""What a run shows while it trains: a bar on a terminal, and plain lines everywhere."""

import logging
import sys
import time
from collections import defaultdict
from typing import Any

from mmengine.hooks import Hook
from tqdm import tqdm

from sage.engine.step import Report

logger = logging.getLogger(__name__)


class ProgressHook(Hook):
    """Averages the steps' reports, and sends them to the log and the visualiser's back ends."""

    priority = "BELOW_NORMAL"

    def __init__(self, every: int, batch: int) -> None:
        self.every, self.batch = every, batch

    def before_train(self, runner: Any) -> None:
        self.bar = tqdm(total=runner.max_iters, initial=runner.iter, unit="step", disable=None)
        self._start_window(runner.iter)

    def after_report(self, runner: Any, step: int, report: Report, waited: float) -> None:
        """`step` counts from 1, and `waited` is the time that it spent waiting for data."""
        self.bar.update()
        self.waited += waited
        if not report.skipped:
            self.values["loss"].append(sum(report.losses.values()))
            self.values["gradient_norm"].append(report.gradient_norm)
            for name, value in report.losses.items():
                self.values[f"loss/{name}"].append(value)
        if step % self.every == 0 or step in (1, runner.max_iters):
            self._log(runner, step)

    def before_val(self, runner: Any) -> None:
        self.paused = time.perf_counter()

    def after_val(self, runner: Any) -> None:
        self.started += time.perf_counter() - self.paused

    def after_run(self, runner: Any) -> None:
        self.bar.close()

    def _start_window(self, step: int) -> None:
        self.values: dict[str, list[float]] = defaultdict(list)
        self.first_step, self.started, self.waited = step, time.perf_counter(), 0.0

    def _log(self, runner: Any, step: int) -> None:
        elapsed = time.perf_counter() - self.started
        seconds = elapsed / (step - self.first_step)
        scalars = {name: sum(values) / len(values) for name, values in self.values.items()}
        recipe = runner.recipe
        scalars["lr"] = recipe.optimizer.lr * recipe.schedule.factor((step - 1) / runner.max_iters)
        scalars |= {"step_seconds": seconds, "data_wait": self.waited / elapsed}
        runner.visualizer.add_scalars(scalars, step)

        loss = f"loss {scalars.get('loss', float('nan')):.3f}"
        line = f"step {step}/{runner.max_iters}  {loss}  lr {scalars['lr']:.2e}"
        if step > 1:  # the first step's time is mostly start-up
            left = tqdm.format_interval(seconds * (runner.max_iters - step))
            line += f"  {self.batch / seconds:.1f} images/s  {left} left"
            line += f"  data wait {scalars['data_wait']:.0%}"
        self.bar.set_postfix_str(loss, refresh=False)
        logger.log(logging.DEBUG if sys.stderr.isatty() else logging.INFO, line)
        self._start_window(step)
