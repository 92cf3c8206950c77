"""Score a model on a dataset's validation split, or another."""

import argparse
import logging
from pathlib import Path

from sage.cli import cluster, options

logger = logging.getLogger(__name__)

DETECTOR_THRESHOLD = 0.05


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
    from sage.engine.evaluation import evaluate, read_checked, with_detections
    from sage.engine.train import usual_data
    from sage.inference.predictor import Predictor
    from sage.inference.regions import Proposer
    from sage.models.file import load_model

    if cluster.hand_over(args, args.device):
        return
    with joined(args.device) as (device, group):
        with group.together():
            workers = default_workers(device, group.on_this_node)
            predictor = Predictor(load_model(args.model, args.crf), device, workers)
            proposer = args.detector and Proposer(args.detector, predictor, DETECTOR_THRESHOLD)
            root, spec = args.data or usual_data(args.model, args.recipe), predictor.model.spec
        split = args.split or spec.data.score_on
        settings = spec.data.model_copy(update=options.label_options(args) | {"score_on": split})
        dataset = read_checked(predictor.task, root, group, settings, spec.classes)
        for note in dataset.notes:
            logger.warning(note)
        samples = dataset.splits["val"]
        logger.info(f"Scoring {len(samples)} images of {root} (split: {split})")
        metrics = evaluate(
            predictor, with_detections(proposer, samples, group) if proposer else samples, group
        )
        group.on_main(lambda: options.report_metrics(metrics, args.out))
