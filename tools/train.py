"""`tools/train.py CONFIG [options]` is `sage train`."""

import sys

from sage.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
