"""A run's resident memory after each of 10 evaluations over 2,000 steps, with a loader worker.

python benchmarks/memory_over_time.py
"""

import tempfile
from pathlib import Path

import psutil
from mmengine.hooks import Hook
from mmengine.registry import HOOKS

from sage.engine.recipe import load_recipe
from sage.engine.runner import SageRunner
from sage.engine.train import train
from sage.tasks import get_task


@HOOKS.register_module()
class ResidentMemory(Hook):
    def after_val(self, runner: SageRunner) -> None:
        processes = [psutil.Process(), *psutil.Process().children()]
        print(
            runner.iter,
            [process.memory_info().rss >> 20 for process in processes],
            "MiB",
            flush=True,
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        get_task("instance").generate(Path(folder, "data"), train=200, val=20, size=64)
        options = {
            "model.size": "tiny",
            "image.size": 64,
            "data.root": f"{folder}/data",
            "work_dir": f"{folder}/run",
            "train": {"steps": 2000, "batch": 2, "ema": 0.99},
            "runtime": {"evaluations": 10, "workers": 1},
            "custom_hooks": [{"type": ResidentMemory.__name__}],
        }
        train(load_recipe("instance", options))
