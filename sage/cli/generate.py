"""Write a synthetic dataset for a task: shapes or, for ospc and emlr, CT-like circuit boards."""

import argparse
from pathlib import Path

from sage.errors import SageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("task", metavar="TASK")
    parser.add_argument("folder", type=Path, metavar="DIR", help="a new or empty folder")
    parser.add_argument("--train", type=int, default=400, metavar="N", help="default: 400 images")
    parser.add_argument("--val", type=int, default=100, metavar="N", help="default: 100 images")
    parser.add_argument("--size", type=int, default=128, metavar="PX", help="default: 128")


def run(args: argparse.Namespace) -> None:
    from sage.tasks import get_task

    if args.folder.exists() and any(args.folder.iterdir()):
        raise SageError(f"{args.folder} is not empty. Choose a new folder.")
    if min(args.train, args.val) < 1 or not 32 <= args.size <= 4096:
        raise SageError("--train and --val must be at least 1, and --size from 32 to 4096.")
    get_task(args.task).generate(args.folder, args.train, args.val, args.size)
