"""What a run shows while it trains: a bar on a terminal, and plain lines everywhere."""

import logging
import statistics
import sys
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from mmengine.hooks import Hook
from tqdm import tqdm

from sage.engine.step import Report

logger = logging.getLogger(__name__)

ESTIMATE_AFTER = 7


@dataclass
class Timing:
    """A step's seconds on the host, without scoring and saving."""

    waited: float = 0.0  # for data
    total: float = 0.0


class ProgressHook(Hook):
    """Averages the steps' reports, and sends them to the log and the visualiser's back ends."""

    priority = "BELOW_NORMAL"

    def __init__(self, every: int, batch: int) -> None:
        self.every, self.batch = every, batch

    def before_train(self, runner: Any) -> None:
        self.bar = tqdm(total=runner.max_iters, initial=runner.iter, unit="step", disable=None)
        self.first_times: list[float] = []
        self._start_window()

    def after_report(self, runner: Any, step: int, report: Report, timing: Timing) -> None:
        """`step` counts from 1."""
        self.bar.update()
        self.timings.append(timing)
        if not report.skipped:
            self.values["loss"].append(sum(v for k, v in report.losses.items() if "/" not in k))
            self.values["gradient_norm"].append(report.gradient_norm)
            for name, value in report.losses.items():
                self.values[name if "/" in name else f"loss/{name}"].append(value)
        if len(self.first_times) < ESTIMATE_AFTER:
            self.first_times.append(timing.total)
            if len(self.first_times) == ESTIMATE_AFTER and step < runner.max_iters:
                left = statistics.median(self.first_times) * (runner.max_iters - step)
                logger.info(f"At this speed, training takes about {_in_words(left)} more")
        if step % self.every == 0 or step in (1, runner.max_iters):
            self._log(runner, step)

    def after_run(self, runner: Any) -> None:
        self.bar.close()

    def _start_window(self) -> None:
        self.values: dict[str, list[float]] = defaultdict(list)
        self.timings: list[Timing] = []

    def _log(self, runner: Any, step: int) -> None:
        elapsed = sum(timing.total for timing in self.timings)
        seconds = elapsed / len(self.timings)
        scalars = {name: sum(values) / len(values) for name, values in self.values.items()}
        recipe = runner.recipe
        scalars["lr"] = recipe.optimizer.lr * recipe.schedule.factor((step - 1) / runner.max_iters)
        if step > 1:  # the first step's time is mostly start-up
            scalars["step_seconds"], scalars["images_per_s"] = seconds, self.batch / seconds
            scalars["data_wait"] = sum(timing.waited for timing in self.timings) / elapsed
        scalars["memory_gib"] = runner.device.peak_memory_gib()
        runner.record(step, scalars)

        loss = f"loss {scalars.get('loss', float('nan')):.3f}"
        line = f"step {step}/{runner.max_iters}  {loss}  lr {scalars['lr']:.2e}"
        extras = (name for name in scalars if "/" in name and not name.startswith("loss/"))
        line += "".join(f"  {name} {scalars[name]:.2f}" for name in extras)
        if step > 1:
            left = tqdm.format_interval(seconds * (runner.max_iters - step))
            line += f"  {self.batch / seconds:.1f} images/s  {left} left"
            line += f"  data wait {scalars['data_wait']:.0%}"
            line += f"  {scalars['memory_gib']:.1f} GiB"
        self.bar.set_postfix_str(loss, refresh=False)
        logger.log(logging.DEBUG if sys.stderr.isatty() else logging.INFO, line)
        self._start_window()


def _in_words(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} seconds"
    return f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:.1f} hours"
