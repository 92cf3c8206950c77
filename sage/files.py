"""Reading text, and writing files so that a crash never leaves half of one."""

import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from operator import attrgetter
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import yaml

from sage.errors import SageError

MOST_YAML_BYTES = 1_000_000
MOST_YAML_ALIASES = 20


def read_text(path: Path) -> str:
    """UTF-8 or, as Windows tools write it, UTF-16."""
    try:
        content = path.read_bytes()
        return content.decode(json.detect_encoding(content))
    except OSError as error:
        raise SageError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise SageError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None


def read_lines(path: Path) -> list[str]:
    """The lines that are not blank, stripped."""
    return [line.strip() for line in read_text(path).splitlines() if line.strip()]


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise SageError(f"{path} is not valid JSON: {error}. Export it again.") from None


def read_xml(path: Path) -> ElementTree.Element:
    """Tags lose their namespace. The parser itself refuses entities that expand without bound."""
    try:
        root = ElementTree.fromstring(path.read_bytes().lstrip())
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise SageError(f"Cannot read {path} as XML: {error}. Export it again, as UTF-8.") from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
    return root


def read_yaml(path: Path) -> Any:
    """Every value is text, so that a class named `no` or `007` stays that."""
    if path.stat().st_size > MOST_YAML_BYTES:
        raise SageError(f"{path} is larger than the {MOST_YAML_BYTES:,} bytes that YAML may be.")
    try:
        text, depth, aliases = read_text(path), 0, 0
        for event in yaml.parse(text, yaml.BaseLoader):
            aliases += isinstance(event, yaml.AliasEvent)
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if max(aliases, depth) > MOST_YAML_ALIASES:
                raise SageError(
                    f"{path} has over {MOST_YAML_ALIASES} aliases or levels, which could expand "
                    "without bound. Write its values out."
                )
        return yaml.load(text, yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise SageError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None


def walk(folder: Path | str, above: tuple[str, ...] = ()) -> Iterator[os.DirEntry]:
    """The files at any depth, through links, in order, without hidden ones and archive litter."""
    if (real := os.path.realpath(folder)) in above:  # a link that leads back up
        return
    for entry in sorted(os.scandir(folder), key=attrgetter("name")):
        if not entry.name.startswith((".", "__MACOSX")):
            if entry.is_dir():
                yield from walk(entry.path, (*above, real))
            else:
                yield entry


def write_json(path: Path, value: Any, indent: int | None = 2) -> None:
    with replacing(path) as draft:
        draft.write_text(json.dumps(value, indent=indent) + "\n")


@contextmanager
def replacing(path: Path, keep_suffix: bool = False) -> Iterator[Path]:
    """Yield a draft to write. It replaces `path` once it is whole and on the disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(
        f".{path.name}.{uuid.uuid4().hex[:8]}.partial{path.suffix * keep_suffix}"
    )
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
