"""Reading text and JSON, and writing files so that a crash never leaves half of one."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sage.errors import SageError


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise SageError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise SageError(f"{path} is not valid JSON: {error}. Export it again.") from None


def read_lines(path: Path) -> list[str]:
    """The lines that are not blank, stripped."""
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise SageError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None
    return [line.strip() for line in text.splitlines() if line.strip()]


def write_json(path: Path, value: Any, indent: int | None = 2) -> None:
    with replacing(path) as draft:
        draft.write_text(json.dumps(value, indent=indent) + "\n")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a draft to write. It replaces `path` once it is whole and on the disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.partial")
    try:
        yield draft
        _sync(draft)
        draft.replace(path)
        _sync(path.parent)
    finally:
        draft.unlink(missing_ok=True)


def remove_drafts(folder: Path) -> None:
    """Those that a killed process left."""
    for draft in folder.glob(".*.partial"):
        draft.unlink()


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
