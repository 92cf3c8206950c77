"""Score a model on a dataset's validation split."""

import argparse
import logging
from pathlib import Path

from sage.cli import cluster, options
from sage.errors import SageError

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="a .safetensors file from a run")
    parser.add_argument("--data", type=Path, metavar="DIR", help="default: the run's own dataset")
    parser.add_argument("--recipe", metavar="RECIPE", help="take the dataset from this recipe")
    options.add_metrics_file(parser)
    options.add_device(parser)
    cluster.add_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from sage.data.loader import default_workers
    from sage.engine.cluster.group import joined
    from sage.engine.evaluation import evaluate, read_checked
    from sage.inference.predictor import Predictor
    from sage.models.file import load_model

    if cluster.hand_over(args, args.device):
        return
    with joined(args.device) as (device, group):
        with group.together():
            model, root = load_model(args.model), args.data or _usual_data(args)
        predictor = Predictor(model, device, default_workers(device, group.on_this_node))
        dataset = read_checked(predictor.task, root, group, model.spec.classes)
        for note in dataset.notes:
            logger.warning(note)
        metrics = evaluate(predictor, dataset.splits["val"], group)
        group.on_main(lambda: options.report_metrics(metrics, args.out))


def _usual_data(args: argparse.Namespace) -> Path:
    """The named recipe's dataset or, failing that, the dataset of the run that holds the model."""
    from sage.engine.recipe import load_recipe
    from sage.engine.train import data_root
    from sage.engine.workdir import WorkDir

    if args.recipe is not None:
        recipe = load_recipe(args.recipe)
        if recipe.data.root or recipe.data.folder:
            return data_root(recipe)
    for run in map(WorkDir, args.model.resolve().parents[:2]):
        if run.config.exists():
            return data_root(run.recipe())
    raise SageError(f"{args.model} is not in its run's folder, so name the dataset with --data.")
