"""DOTA's text files: four corners, a class and a difficulty on each line."""

from pathlib import Path

from sage.data.formats.layout import Layout
from sage.data.formats.shapes import Shape, Sheet, fields, is_number, number, read_sheets, reading
from sage.data.sample import Classes
from sage.data.split import Dataset
from sage.files import read_lines


def label_files(layout: Layout) -> list[Path]:
    return layout.sniffed(".txt", is_dota)


def is_dota(start: str) -> bool:
    rows = (fields(line, 9) for line in start.splitlines()[:8])
    return any(
        len(row) > 8
        and all(map(is_number, row[:8]))
        and (not is_number(row[8]) or (len(row) == 10 and row[9] in "012"))
        for row in rows
    )


def read(layout: Layout, files: list[Path], classes: Classes | None) -> Dataset:
    return read_sheets(layout, files, read_file, classes)


def read_file(path: Path) -> Sheet:
    rows = (fields(line, 9) for line in read_lines(path) if not line.startswith("#"))
    with reading(path):
        # Header lines are words alone, or are like "gsd:0.1".
        return Sheet(
            [_shape(row) for row in rows if any(map(is_number, row)) and ":" not in row[0]]
        )


def _shape(row: list[str]) -> Shape:
    numbers, name = row[:8], row[8:]
    difficult = len(name) > 1 and is_number(name[-1]) and number(name.pop()) > 0
    more = len(name) > 1 and (is_number(name[0]) or "," in name[-1])
    if not name or more or not all(map(is_number, numbers)):
        raise ValueError(f"a line is not eight numbers and a class: {' '.join(row)!r}")
    return Shape.rotated(" ".join(name), [*map(number, numbers)], difficult=difficult)
