"""Score saved predictions, from any model, against labels."""

import argparse
from pathlib import Path

from sage.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("task", metavar="TASK", help="detect or instance")
    parser.add_argument("truth", type=Path, metavar="TRUTH", help="a COCO annotation file")
    parser.add_argument("predictions", type=Path, metavar="PREDICTIONS", help="a COCO results file")
    options.add_metrics_file(parser)


def run(args: argparse.Namespace) -> None:
    from sage.tasks import get_task

    options.report_metrics(get_task(args.task).score_files(args.truth, args.predictions), args.out)
