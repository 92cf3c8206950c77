"""Draw a model's predictions on images, and write them to predictions.json."""

import argparse
from pathlib import Path

from sage.cli import options
from sage.errors import SageError

THRESHOLD = 0.3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="a .safetensors file from a run")
    parser.add_argument("inputs", type=Path, nargs="+", metavar="INPUT", help="images or folders")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    parser.add_argument(
        "--threshold",
        type=float,
        default=THRESHOLD,
        metavar="SCORE",
        help="the lowest score kept (default: %(default)s); use 0 for results to be scored",
    )
    parser.add_argument("--explain", action="store_true", help="draw the model's inner maps too")
    parser.add_argument(
        "--labels", type=Path, metavar="DIR", help="for ospc: masks to mark faults by"
    )
    options.add_detector(parser)
    options.add_crf(parser)
    options.add_device(parser)


def run(args: argparse.Namespace) -> None:
    if not 0 <= args.threshold <= 1:
        raise SageError(f"--threshold is a score from 0 to 1, not {args.threshold}.")

    from sage.device import select_device
    from sage.inference.folders import plan_drawings, predict_files
    from sage.inference.predictor import Predictor
    from sage.inference.regions import Proposer
    from sage.models.file import load_model

    plan, device = plan_drawings(args.inputs, args.out), select_device(args.device)
    predictor = Predictor(load_model(args.model, args.crf), device)
    proposer = args.detector and Proposer(args.detector, predictor, args.threshold)
    if failed := predict_files(
        predictor, plan, args.out, args.threshold, proposer, args.labels, args.explain
    ):
        raise SageError(f"{failed} of {len(plan)} images could not be read.")
