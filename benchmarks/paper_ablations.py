"""What four of the papers' ideas do to a tiny model, over three seeds.

    python benchmarks/paper_ablations.py ECSSD CRACKFOREST WORK_DIR

It prints one row for each variant. Run again, it reuses the runs that are finished.
"""

import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np

from sage.engine.evaluation import evaluate
from sage.engine.recipe import load_recipe
from sage.engine.runner import SageRunner
from sage.engine.train import train
from sage.inference.predictor import Predictor
from sage.models.file import load_model
from sage.tasks import get_task
from sage.tasks.ospc import Traces
from sage.tasks.semantic import read_positions

SEEDS = (0, 1, 2)
CONNECTIVITY = ("cr", "disconnections", "wrong_connections", "conductor_iou", "miou")


def run(work: Path, recipe: str, data: Path, seed: int, options: dict) -> SageRunner:
    small = {"model.size": "tiny", "train.steps": 300, "train.batch": 4, "runtime.evaluations": 1}
    places = {"data.root": str(data), "work_dir": f"{work}_{seed}", "train.seed": seed}
    return train(load_recipe(recipe, small | places | {"image.size": 96} | options))


def row(title: str, names: tuple[str, ...], measure: Callable[[int], dict]) -> None:
    table = np.array([[metrics[name] for name in names] for metrics in map(measure, SEEDS)])
    cells = zip(names, table.mean(0), table.std(0, ddof=1), strict=True)
    print(
        title,
        *(f"{name} {mean:.3f} ± {spread:.3f}" for name, mean, spread in cells),
        sep=" | ",
        flush=True,
    )


def trained(
    title: str, names: tuple[str, ...], work: Path, recipe: str, data: Path, options: dict
) -> None:
    row(title, names, lambda seed: run(work / title, recipe, data, seed, options).position.metrics)


def constant_map(title: str, data: Path, label: int) -> None:
    task = get_task("ospc")
    dataset = task.read(data)
    samples, classes = dataset.splits["val"], dataset.classes
    maps = ((s, Traces(np.full(s.size[::-1], label), read_positions(s, classes))) for s in samples)
    metrics = task.score(samples, {s.id: task.summarise(s, m, classes) for s, m in maps}, classes)
    row(title, CONNECTIVITY, lambda seed: metrics)


def connectivity(name: str, data: Path, work: Path) -> None:
    constant_map(f"{name}, empty", data, 0)
    constant_map(f"{name}, all foreground", data, 1)
    for title, weight in (("without", 0), ("with", 0.3)):
        options = {"model.head.connectivity_weight": weight}
        trained(f"{name}, {title} connectivity", CONNECTIVITY, work, "ospc", data, options)


def pretraining(boards: Path, work: Path) -> None:
    few = work / "few_boards"
    get_task("ospc").generate(few, train=16, val=100, size=96)
    plain = {"model.encoder": "vit", "model.head.connectivity_weight": 0}
    trained("from random weights", CONNECTIVITY, work, "ospc", few, plain)

    def fine_tuned(seed: int) -> dict:
        options = {"train.steps": 600, "train.batch": 16, "model.head.windows": (3, 4, 5)}
        start = {"model.init": str(run(work / "emlr", "emlr", boards, seed, options).files.last)}
        return run(work / "from EMLR", "ospc", few, seed, plain | start).position.metrics

    row("from EMLR", CONNECTIVITY, fine_tuned)


def saliency(ecssd: Path, work: Path) -> None:
    for title, on in (("without", False), ("with", True)):
        options = {"model.head.distillation": on}
        trained(f"{title} self-distillation", ("f_beta", "miou"), work, "saf_sd", ecssd, options)
    trained("without CRFbp", ("weighted_f", "s_measure"), work, "pdfnet", ecssd, {})

    def refined(seed: int) -> dict:
        runner = run(work / "without CRFbp", "pdfnet", ecssd, seed, {})
        predictor = Predictor(load_model(runner.files.last, {"crf": True}), runner.device)
        return evaluate(predictor, runner.dataset.splits["val"], runner.group)

    row("with CRFbp", ("weighted_f", "s_measure"), refined)


if __name__ == "__main__":
    ecssd, crackforest, work = map(Path, sys.argv[1:])
    get_task("ospc").generate(work / "boards", train=400, val=100, size=96)
    connectivity("boards", work / "boards", work)
    connectivity("crackforest", crackforest, work)
    pretraining(work / "boards", work)
    saliency(ecssd, work)
