"""A folder with COCO files: which file is for what, and where its images are."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from sage.data.formats.coco import CocoFile, classes_in, file_name
from sage.data.formats.labelme import is_labelme
from sage.data.formats.layout import Layout, start_of
from sage.data.formats.shapes import reading
from sage.data.images import upright_size
from sage.data.sample import Classes, Objects, Sample
from sage.data.split import Dataset, Split
from sage.data.split_names import SPLIT_WORDS, words
from sage.errors import SageError, some

Source = tuple[CocoFile, str, Callable[[str], Path]]
"""A file, its use, and what finds an image by its name in the file."""

_KINDS = {"captions", "info", "keypoints", "panoptic", "stuff", "results", "predictions"}
_OTHERS = {"config", "scalars", "trace"}  # what a run leaves, if its folder is inside the dataset's
_FIELD = re.compile(r'"(images|annotations|image_id|file_name)"\s*:')
_MARKS = {
    "keypoints": r'"keypoints"\s*:\s*\[\s*["\d]',
    "panoptic": '"segments_info"',
    "instances": "",
}


def label_files(form: type[CocoFile], layout: Layout) -> list[Path]:
    labelme = set(layout.sniffed(".json", is_labelme))
    paths = [p for p in layout.with_suffix(".json") if p not in labelme and p.stem not in _OTHERS]
    found = {path: {*words(path.relative_to(layout.root))} for path in paths}
    if layout.settings.labels is None:
        named = [path for path in paths if form.word in found[path]]
        paths = named or [path for path in paths if not {*words(path.name)} & _KINDS]

    def fits(path: Path) -> bool:
        start = start_of(path, end=True)
        return start.startswith("{") and bool(
            _FIELD.search(start) and re.search(_MARKS[form.word], start)
        )

    return [path for path in paths if form.word in words(path.name) or fits(path)]


def read(
    form: type[CocoFile], layout: Layout, files: list[Path], classes: Classes | None
) -> Dataset:
    uses = _uses(layout, files)
    if classes is not None and "val" in uses.values():
        uses = {path: use for path, use in uses.items() if use == "val"}
    present = {str(image) for image in layout.images}
    sources: list[Source] = []
    for path, use in uses.items():
        file = form(path)
        sources.append((file, use, partial(_locate, layout, present, _folder(layout, file), path)))
    dataset = read_sources(layout, sources, classes)
    if len(files) == 1 and not layout.split_of_labels(files[0]):
        # One file for all images, whose folders or lists may then give the splits.
        own = [layout.use_of(Path(path)) for path in dataset.samples.paths()]
        return Dataset.of(dataset.classes, dataset.samples, own) if any(own) else dataset
    return dataset


def read_sources(layout: Layout, sources: Sequence[Source], classes: Classes | None) -> Dataset:
    files = [file for file, _, _ in sources]
    found = classes or classes_in(files)
    samples: list[Sample] = []
    tables, owners, uses = [], [], []
    for file, use, locate in sources:
        own = [s if s.size else replace(s, size=upright_size(s.path)) for s in file.samples(locate)]
        tables.append(file.objects(found, own))
        owners += [len(samples) + owner for owner in file.owners]
        if sum(other == use for _, other, _ in sources) > 1:  # their ids may clash
            own = [replace(sample, id=str(sample.path)) for sample in own]
        samples += own
        uses += [use] * len(own)
        layout.note_repairs(file.path, file.repairs)
        counts = Counter(file.names[key] for key in file.used)
        if merged := [name for name, count in counts.items() if count > 1]:
            layout.notes.append(
                f"{file.path} has these under two ids, taken as one: {some(merged)}."
            )
    if classes is None:
        layout.note_unused((name for file in files for name in file.names.values()), found)
    return Dataset.of(found, Split.pack(samples, Objects.joined(tables), owners), uses)


def _uses(layout: Layout, files: list[Path]) -> dict[Path, str]:
    """Each file that is needed, with its use: "train" or "val"."""
    by_split = defaultdict(list)
    for path in files:
        by_split[layout.split_of_labels(path)].append(path)
    unnamed = by_split.pop(None, [])
    if "train" not in by_split and (lone := unnamed or ("val" not in by_split and files)):
        by_split["train"] = lone
    elif unnamed:
        layout.notes.append(f"These are named for no split, and are not read: {some(unnamed)}.")
    uses = {}
    for split, paths in by_split.items():
        if split is None or (use := layout.settings.use_of(split)) is None:
            continue
        if len(paths) > 1:
            names = some([path.relative_to(layout.root) for path in paths])
            raise SageError(
                f"{layout.root} has several possible {split} labels: {names}. "
                "Keep one, or choose with --labels."
            )
        uses[paths[0]] = use
    if not uses:
        raise SageError(f"None of these is for the split that is needed: {some(files)}.")
    return dict(sorted(uses.items(), key=lambda pair: pair[1]))


def _locate(layout: Layout, present: set[str], folder: Path, label: Path, name: str) -> Path:
    path = folder / name
    return layout.claim(path if str(path) in present else layout.locate(name, label) or path, path)


def _folder(layout: Layout, file: CocoFile) -> Path:
    """The first of the usual folders that holds the file's first images, or most of them."""
    ending, beside = file.path.stem.rpartition("_")[2], file.path.parent
    split = layout.split_of_labels(file.path)
    spellings = [ending, *(word for word, name in SPLIT_WORDS.items() if name == split)]
    above = layout.root if beside == layout.root else beside.parent
    usual = [above / f.format(s) for s in spellings for f in ("{}", "images/{}", "{}/images")]
    usual += [beside, beside / "images", above / "images", above, layout.root]
    with reading(file.path, "an image"):
        names = [file_name(image) for image in list(file.images.values())[:20]]
        return max(usual, key=lambda f: (sum((f / n).is_file() for n in names), f.is_dir()))
