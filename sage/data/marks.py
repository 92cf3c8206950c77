"""How SAGE knows the files that it has written, which are neither data nor a user's own."""

import os
import re
from pathlib import Path

MARK = b"Drawn by SAGE"


def is_marked(path: Path) -> bool:
    """A picture has the mark near its start, and a video at its end."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        if path.suffix == ".mp4":
            file.seek(max(file.seek(0, os.SEEK_END) - len(MARK), 0))
        return MARK in file.read(128)


def is_results(path: Path) -> bool:
    with path.open("rb") as file:
        return bool(re.match(rb'\[\n(\]|\{"image_id": \d+, "file_name")', file.read(128)))
