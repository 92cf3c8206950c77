"""Lists of classes, and finding a class by its name."""

import logging
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from sage.data.sample import Classes
from sage.errors import SageError, some
from sage.files import read_lines


def numbered(lines: Sequence[str]) -> dict[int, str]:
    """A list of classes, whose line n names n, unless every line starts with its own number."""
    found = [re.fullmatch(r"(\d+)(?:\s*[:,;=]\s*|\s+)(\S.*)", line) for line in lines]
    own = {int(match[1]): match[2] for match in found if match}
    counts = (
        len({*own.values()}) == len(lines) and min(own, default=0) <= 1
    )  # not "1 euro", "2 euro"
    return own if counts else dict(enumerate(lines))


def agreed_names(paths: Sequence[Path]) -> list[str]:
    """The lines of class lists, such as each split's own copy."""
    comment = re.compile(r"#(?!\d)").match  # "#8 bolt" is a class
    lists = [[line for line in read_lines(path) if not comment(line)] for path in paths]
    longest = max(lists, key=len, default=[])
    for path, lines in zip(paths, lists, strict=True):
        if lines != longest[: len(lines)]:
            other = paths[lists.index(longest)]
            raise SageError(
                f"{path} and {other} number the classes differently. Export with one list."
            )
    return longest


def label_of(name: str, classes: Classes) -> int | None:
    """A result's class, whatever its case."""
    if name in classes.names:
        return classes.names.index(name)
    return next((i for i, n in enumerate(classes.names) if n.casefold() == name.casefold()), None)


def warn_of_unknown(names: Sequence[str], path: Path) -> None:
    if names:
        logging.getLogger(__name__).warning(
            f"{path}: {len(names)} results are not scored, since the labels have no objects of "
            f"their classes: {some(sorted(set(names)))}."
        )


def classes_named(names: Iterable[str], known: Classes | None, source: Path) -> Classes:
    """The names in order, numbered from 0; or a model's `known` classes, if they cover them."""
    found = sorted(set(names))
    if known is not None:
        if unknown := [name for name in found if name not in known.names]:
            raise SageError(
                f"{source} has classes that the model lacks: {some(unknown)}. "
                f"The model knows {some(known.names)}."
            )
        return known
    if not found:
        raise SageError(f"{source} has no objects.")
    return Classes(tuple(found), tuple(range(len(found))))
