"""Train a model. The same command again resumes the run."""

import argparse

from sage.cli import cluster, options
from sage.shorthands import as_settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_recipe(parser)
    parser.add_argument("--data", metavar="DIR", help="the dataset's folder")
    parser.add_argument("--work-dir", metavar="DIR", help="default: work_dirs/RECIPE")
    parser.add_argument("--steps", type=int, metavar="N", help="rescales every schedule")
    parser.add_argument("--seed", type=int, metavar="N")
    parser.add_argument(
        "--weights", metavar="NAME|FILE|none", help="the ViT's: a timm name, a file, or random"
    )
    parser.add_argument("--init", metavar="MODEL", help="start from this model, of any task")
    options.add_labels(parser)
    cluster.add_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from sage.engine.recipe import load_recipe
    from sage.engine.train import check_recipe, train

    recipe = load_recipe(args.recipe, as_settings(vars(args)))
    check_recipe(recipe, max(args.devices or 1, 1))
    if not cluster.hand_over(args, recipe.runtime.device, always=recipe.runtime.zero > 0):
        train(recipe)
