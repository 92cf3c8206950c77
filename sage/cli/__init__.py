"""The `sage` command. Each command imports torch only when it runs, so that help is instant."""

import argparse
import atexit
import errno
import gc
import io
import logging
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from sage import __version__
from sage.cli import bench, data, demo, doctor, export, generate, predict, score, test, train
from sage.console import speaking
from sage.errors import SageError, first_line

COMMANDS = (demo, data, train, test, predict, export, score, bench, doctor, generate)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}\nSee '{self.prog} --help'.\n")


def main(argv: Sequence[str] | None = None) -> int:
    parser = _Parser(prog="sage", description="Train and use SAGE vision models.")
    parser.add_argument("--version", action="version", version=f"sage {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in COMMANDS:
        name, about = module.__name__.rpartition(".")[2], module.__doc__
        command = commands.add_parser(name, help=about, description=about, allow_abbrev=False)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    if isinstance(sys.stdout, io.TextIOWrapper):  # class and file names may be in any script
        sys.stdout.reconfigure(errors="backslashreplace")
    gc.set_threshold(50_000)  # at 700, collecting takes a fifth of the time that imports do
    words = list(sys.argv[1:] if argv is None else argv)
    args = parser.parse_args(words, argparse.Namespace(words=words))

    # In a job, rank 0 speaks for all; the others report only their errors.
    follower = "TORCHELASTIC_RUN_ID" in os.environ and os.environ["RANK"] != "0"
    with speaking(logging.ERROR if follower else logging.INFO) as logger:
        try:
            if args.run not in (score.run, data.run):  # which may need no torch at all
                import_module("sage.device")  # it prepares the environment that torch starts in
            args.run(args)
        except KeyboardInterrupt:
            return 130
        except Exception as error:
            if (message := _explain(error)) is None:
                raise
            logger.error(message)
            return error.status if isinstance(error, SageError) else 1
    return 0


def run_and_exit(argv: Sequence[str] | None = None) -> NoReturn:
    """`main` as a whole process. A rank of a job skips Python's teardown, in which a collective
    library's thread that asks for the GIL aborts the process, however well its run ended."""
    status = None

    def leave() -> None:
        if status is not None and "TORCHELASTIC_RUN_ID" in os.environ:
            sys.stdout.flush()
            os._exit(status)

    atexit.register(leave)  # before the libraries register theirs, so that it runs after them
    status = main(argv)
    sys.exit(status)


def _explain(error: Exception) -> str | None:
    """Words for what the user can fix. Anything else is a bug, and keeps its traceback."""
    if isinstance(error, SageError):
        return str(error)
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return (
            f"There is no room on the disk ({error.strerror}). Free some, or lower "
            "runtime.keep_checkpoints, and repeat the command. Earlier checkpoints are intact."
        )
    if isinstance(error, OSError) and error.filename:
        return f"Cannot use {error.filename}: {error.strerror}."
    text = str(error)
    if isinstance(error, ImportError) and (
        "libGL" in text or "libglib" in text or "libxcb" in text
    ):
        return (
            f"OpenCV needs a desktop's libraries ({text}). Use the build that does not:\n"
            '  pip install --force-reinstall --no-deps "opencv-python-headless<4.13"'
        )
    if "more than 1 value per channel" in text:
        return "BatchNorm needs two images at a time on each device. Or set model.head.norm=group."
    if isinstance(error, MemoryError) or "out of memory" in text or "can't allocate memory" in text:
        return (
            f"Out of memory: {first_line(error)}\nLower --size, or keep the same result with "
            "--cfg-options runtime.micro_batch=1 runtime.activation_checkpointing=True."
        )
    return None
