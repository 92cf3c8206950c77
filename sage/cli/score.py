"""Score saved predictions, from any model, against labels."""

import argparse
from pathlib import Path

from sage.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "task",
        metavar="TASK",
        help="detect, instance, keypoint, oriented, semantic, salient or ospc",
    )
    parser.add_argument(
        "truth", type=Path, metavar="TRUTH", help="a COCO file, or a folder of labels"
    )
    parser.add_argument(
        "predictions", type=Path, metavar="PREDICTIONS", help="a results file, or a folder"
    )
    parser.add_argument("--images", type=Path, metavar="DIR", help="for salient: to score TOP-30")
    parser.add_argument("--curves", type=Path, metavar="FILE.csv", help="for salient: PR, F and E")
    options.add_labels(parser)
    options.add_metrics_file(parser)


def run(args: argparse.Namespace) -> None:
    from sage.tasks import score_files

    labels, extras = options.label_options(args), {"images": args.images, "curves": args.curves}
    metrics = score_files(args.task, args.truth, args.predictions, labels, extras)
    options.report_metrics(metrics, args.out)
