"""`tools/train.py CONFIG [options]` is `sage train`."""

import sys

from sage.cli import run_and_exit

if __name__ == "__main__":
    run_and_exit(["train", *sys.argv[1:]])
