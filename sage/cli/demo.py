"""Train a tiny model on generated shapes and draw its predictions. Downloads nothing."""

import argparse
import logging
from pathlib import Path

from sage.cli import options
from sage.shorthands import THRESHOLD

logger = logging.getLogger(__name__)

STEPS = 700
DRAWN = 12


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--work-dir", type=Path, default=Path("work_dirs/demo"), metavar="DIR")
    parser.add_argument("--steps", type=int, default=STEPS, metavar="N")
    options.add_device(parser)


def run(args: argparse.Namespace) -> None:
    from sage.engine.recipe import load_recipe
    from sage.engine.train import train
    from sage.inference.drawings import plan_drawings
    from sage.inference.folders import predict_files
    from sage.inference.pipeline import Pipeline
    from sage.inference.predictor import Predictor
    from sage.models.file import load_model
    from sage.tasks import get_task

    data, out = args.work_dir / "shapes", args.work_dir / "predictions"
    settings = {
        "model.size": "tiny",
        "data.root": str(data),
        "work_dir": str(args.work_dir),
        "train.steps": args.steps,
        "train.batch": 8,
        "image.scale": (0.9, 1.2),
        # From random weights, the paper's settings learn the classes sooner than fine-tuning's do.
        "optimizer.betas": (0.9, 0.999),
        "model.head.loss.vfl_start": 0.5,
        "runtime.device": args.device,
        "runtime.log_every": 50,
    }
    recipe = load_recipe("instance", settings)
    logger.info(f"Generating images in {data}")
    get_task(recipe.task).generate(data, train=2000, val=100, size=recipe.image.size)
    runner = train(recipe)

    unseen = [runner.dataset.splits["val"][index].path for index in range(DRAWN)]
    predictor = Predictor(load_model(runner.files.last), runner.device)
    predict_files(Pipeline(predictor, THRESHOLD), plan_drawings(unseen, out), out)
    print(f"Mask AP50 on unseen images: {100 * runner.position.metrics['mask_ap50']:.1f}")
