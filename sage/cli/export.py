"""Write a model as an ONNX file, and check it against PyTorch."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="a .safetensors file from a run")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE.onnx")
    parser.add_argument(
        "--images",
        type=Path,
        metavar="DIR",
        help="to check on; default: the run's own, if they are there",
    )


def run(args: argparse.Namespace) -> None:
    from sage.api import load

    load(args.model, device="cpu").export(args.out, args.images)
