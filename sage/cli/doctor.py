"""Check this machine's devices and fused operators, and train a few steps."""

import argparse

from sage.cli import options
from sage.errors import SageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_device(parser)


def run(args: argparse.Namespace) -> None:
    from sage.engine.doctor import examine

    failed = []
    for subject, finding, well in examine(args.device):
        print(f"{subject:<31}{'' if well else 'FAILED: '}{finding}", flush=True)
        failed += [] if well else [subject]
    if failed:
        raise SageError(f"Failed: {', '.join(failed)}. Paste this whole report into a bug.")
