"""`tools/test.py CONFIG MODEL [options]` is `sage test`, on that recipe's dataset."""

import sys

from sage.cli import run_and_exit

if __name__ == "__main__":
    run_and_exit(["test", "--recipe", *sys.argv[1:]])
