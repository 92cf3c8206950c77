"""Draw a model's predictions on images and video, and write them to predictions.json."""

import argparse
import logging
from pathlib import Path

from sage.cli import options
from sage.errors import SageError
from sage.shorthands import THRESHOLD

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="a .safetensors file from a run")
    parser.add_argument(
        "inputs", type=Path, nargs="+", metavar="INPUT", help="images, videos or folders"
    )
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    parser.add_argument(
        "--threshold",
        type=float,
        default=THRESHOLD,
        metavar="SCORE",
        help="the lowest score kept (default: %(default)s); use 0 for results to be scored",
    )
    parser.add_argument(
        "--tile",
        type=int,
        nargs="?",
        const=0,
        metavar="PX",
        help="predict large images in overlapping tiles; by default of the training images' size",
    )
    parser.add_argument("--explain", action="store_true", help="draw the model's inner maps too")
    parser.add_argument(
        "--labels", type=Path, metavar="DIR", help="for ospc: masks to mark faults by"
    )
    options.add_detector(parser)
    options.add_crf(parser)
    options.add_device(parser)


def run(args: argparse.Namespace) -> None:
    from sage.device import select_device
    from sage.inference.drawings import plan_drawings
    from sage.inference.folders import predict_files
    from sage.inference.pipeline import Pipeline
    from sage.inference.predictor import Predictor
    from sage.models.file import load_model

    plan, device = plan_drawings(args.inputs, args.out), select_device(args.device)
    predictor = Predictor(load_model(args.model, args.crf), device)
    detector = args.detector and Predictor(load_model(args.detector), device)
    pipeline = Pipeline(predictor, args.threshold, detector, args.tile)
    if predictor.task.takes_regions and not detector:
        logger.warning("Without --detector, each whole image is taken for one object's box.")
    if failed := predict_files(pipeline, plan, args.out, args.labels, args.explain):
        raise SageError(f"{failed} of {len(plan)} inputs could not be read.")
