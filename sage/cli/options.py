"""Options and output that several commands share."""

import argparse
import ast
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from sage.files import write_json


def add_device(parser: argparse.ArgumentParser, default: str | None = "auto") -> None:
    parser.add_argument(
        "--device",
        choices=("auto", "npu", "cuda", "cpu"),
        default=default,
        help="auto, the default, takes the first present of the others",
    )


def add_labels(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--labels", metavar="PATH", help="which labels, where a folder has several")
    parser.add_argument(
        "--ignore-index", type=int, metavar="N", help="the value in masks that is no class"
    )


def label_options(args: argparse.Namespace) -> dict[str, Any]:
    given = {"labels": args.labels, "ignore_index": args.ignore_index}
    return {name: value for name, value in given.items() if value is not None}


def add_detector(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--detector",
        type=Path,
        metavar="MODEL",
        help="for keypoints: the model that finds the boxes",
    )


def add_crf(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--crf", action="store_const", const={"crf": True}, help="for pdfnet: refine with CRFbp"
    )


def add_recipe(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "recipe", metavar="RECIPE", help="a config file, or a name such as instance"
    )
    parser.add_argument("--model", choices=("tiny", "s", "b", "l"), help="the model's size")
    parser.add_argument("--batch", type=int, metavar="N", help="images a step, over all devices")
    parser.add_argument("--size", type=int, metavar="PX", help="the side of the training images")
    add_device(parser, default=None)
    parser.add_argument(
        "--cfg-options",
        type=_assignment,
        nargs="+",
        action="extend",
        default=[],
        metavar="KEY=VALUE",
        help="any setting of the recipe, such as optimizer.lr=2e-4",
    )


def _assignment(text: str) -> tuple[str, Any]:
    """A Python literal where the value is one, and otherwise text for its setting to interpret."""
    key, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"'{text}' is not of the form KEY=VALUE")
    try:
        return key, ast.literal_eval(value)
    except (SyntaxError, ValueError):
        return key, value


def add_metrics_file(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out", type=_metrics_file, metavar="FILE.json", help="write the metrics here too"
    )


def _metrics_file(text: str) -> Path:
    """A slip of the keyboard must not replace the labels or a model with their score."""
    path = Path(text)
    if path.exists():
        with suppress(OSError, ValueError, AttributeError):
            content = json.loads(path.read_bytes() or "{}") if path.stat().st_size < 1e6 else None
            if all(isinstance(value, float) for value in content.values()):  # type: ignore[union-attr]
                return path
        raise argparse.ArgumentTypeError(f"{path} exists and is not a metrics file")
    return path


def report_metrics(metrics: dict[str, float], out: Path | None) -> None:
    for name, value in metrics.items():
        print(f"{name:<19} {value:.4f}")
    if out is not None:
        write_json(out, metrics)
