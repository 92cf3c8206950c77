"""`tools/test.py CONFIG MODEL [options]` is `sage test`, on that recipe's dataset."""

import sys

from sage.cli import main

if __name__ == "__main__":
    sys.exit(main(["test", "--recipe", *sys.argv[1:]]))
