"""Time a recipe's training step and prediction, with no data or download."""

import argparse
import json

from sage.cli import options
from sage.errors import SageError
from sage.shorthands import as_settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_recipe(parser)
    parser.add_argument(
        "--repeats", type=int, default=16, metavar="N", help="how many steps to time"
    )
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def run(args: argparse.Namespace) -> None:
    if args.repeats < 1:
        raise SageError("--repeats must be at least 1.")

    from sage.engine.bench import bench
    from sage.engine.recipe import load_recipe

    result = bench(load_recipe(args.recipe, as_settings(vars(args))), args.repeats)
    if args.json:
        print(json.dumps(result))
        return
    for name, value in result.items():
        print(f"{name:<26}{value:{'.2f' if isinstance(value, float) else ''}}")
