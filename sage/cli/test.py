"""Score a model on a dataset's validation split, or another."""

import argparse
from pathlib import Path

from sage.cli import cluster, options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="a .safetensors file from a run")
    parser.add_argument("--data", type=Path, metavar="DIR", help="default: the run's own dataset")
    parser.add_argument("--recipe", metavar="RECIPE", help="take the dataset from this recipe")
    parser.add_argument("--split", choices=("train", "val", "test"), help="default: as in training")
    options.add_labels(parser)
    options.add_detector(parser)
    options.add_crf(parser)
    options.add_metrics_file(parser)
    options.add_device(parser)
    cluster.add_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from sage.data.loader import default_workers
    from sage.engine.cluster.group import joined
    from sage.engine.testing import score_on
    from sage.engine.train import usual_data
    from sage.inference.predictor import Predictor
    from sage.models.file import load_model

    if cluster.hand_over(args, args.device):
        return
    with joined(args.device) as (device, group):
        with group.together():
            workers = default_workers(device, group.on_this_node)
            predictor = Predictor(load_model(args.model, args.crf), device, workers)
            detector = args.detector and Predictor(load_model(args.detector), device, workers)
            root = args.data or usual_data(args.model, args.recipe)
        choices = options.label_options(args) | {"score_on": args.split}
        metrics = score_on(predictor, root, group, choices, detector)
        group.on_main(lambda: options.report_metrics(metrics, args.out))
