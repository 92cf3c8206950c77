"""How SAGE knows the files that it has written, which are neither data nor a user's own."""

import os
import re
from collections.abc import Iterable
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


def without_own_output(root: Path, entries: list[os.DirEntry]) -> list[os.DirEntry]:
    """A folder's files, less runs, predictions and previews."""
    logs = (e for e in entries if e.name == "train.log" and Path(e).parent != root)
    runs = _prefixes(e for e in logs if Path(e).with_name("config.json").exists())
    results = [e for e in entries if e.name == "predictions.json" and is_results(Path(e))]
    outputs = _prefixes(results)
    previews = {e.path for e in os.scandir(root) if e.name.endswith(".png")}
    previews = previews if len(previews) < 50 else set()

    def is_ours(entry: os.DirEntry) -> bool:
        if entry.path.startswith(runs) or entry in results:
            return True
        return (entry.path.startswith(outputs) or entry.path in previews) and is_marked(Path(entry))

    return [entry for entry in entries if not is_ours(entry)]


def _prefixes(entries: Iterable[os.DirEntry]) -> tuple[str, ...]:
    return tuple(entry.path.removesuffix(entry.name) for entry in entries)
