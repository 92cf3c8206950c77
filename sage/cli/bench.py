"""Time a recipe's training step and prediction, with no data or download."""

import argparse
import json
import logging
from pathlib import Path

from sage.cli import options
from sage.errors import SageError
from sage.shorthands import as_settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_recipe(parser)
    parser.add_argument(
        "--repeats", type=int, default=16, metavar="N", help="how many steps to time"
    )
    parser.add_argument(
        "--profile",
        type=Path,
        nargs="?",
        const=Path("trace.json"),
        metavar="FILE.json",
        help="write one step's Chrome trace (default: %(const)s)",
    )
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def run(args: argparse.Namespace) -> None:
    if args.repeats < 1:
        raise SageError("--repeats must be at least 1.")

    if args.profile and args.profile.exists() and not _is_trace(args.profile):
        raise SageError(f"{args.profile} exists and is not a trace. Name another file.")

    from sage.engine.bench import bench
    from sage.engine.recipe import load_recipe

    result = bench(load_recipe(args.recipe, as_settings(vars(args))), args.repeats, args.profile)
    if args.profile:
        logging.getLogger(__name__).info(f"Wrote {args.profile}")
    if args.json:
        print(json.dumps(result))
        return
    for name, value in result.items():
        print(f"{name:<26}{value:{'.2f' if isinstance(value, float) else ''}}")


def _is_trace(path: Path) -> bool:
    with path.open("rb") as file:
        return b'"traceEvents"' in file.read(65536)
