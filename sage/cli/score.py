"""Score saved predictions, from any model, against labels."""

import argparse
from pathlib import Path

from sage.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "task", metavar="TASK", help="detect, instance, keypoint, oriented or semantic"
    )
    parser.add_argument(
        "truth", type=Path, metavar="TRUTH", help="a COCO file, or a folder of labels"
    )
    parser.add_argument(
        "predictions", type=Path, metavar="PREDICTIONS", help="a results file, or a folder"
    )
    options.add_labels(parser)
    options.add_metrics_file(parser)


def run(args: argparse.Namespace) -> None:
    from sage.data.formats.layout import DataSettings
    from sage.tasks import get_task

    task, settings = get_task(args.task), DataSettings(**options.label_options(args))
    options.report_metrics(task.score_files(args.truth, args.predictions, settings), args.out)
