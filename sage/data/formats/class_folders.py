"""Classification: a folder a class, and Tiny ImageNet's own layout."""

from pathlib import Path

from sage.data.formats.layout import (
    SPLIT_WORDS,
    DataSettings,
    Layout,
    classes_named,
    into_splits,
    split_in,
    words,
)
from sage.data.sample import Classes, Dataset, Sample
from sage.errors import SageError, some
from sage.files import read_lines

_FILLERS = {"set", "data", "images", "seg"}  # as in training_set


def read_folder(root: Path, settings: DataSettings, classes: Classes | None) -> Dataset:
    layout = Layout(root, settings)
    if not layout.images:
        raise SageError(f"There are no images in {root}.")
    listed = _tiny_imagenet_labels(layout)
    paths = {image: image.relative_to(root).parts[:-1] for image in layout.images}
    paths = _without_wrappers(paths, classes)
    tops = {parts[0] for parts in paths.values() if parts}
    splits = {
        top: split_in(top) for top in tops if set(words(top)) - _FILLERS <= SPLIT_WORDS.keys()
    }
    splits = {top: split for top, split in splits.items() if split}
    if splits and (others := sorted(tops - splits.keys())):
        raise SageError(
            f"{root} has {some(others)} beside {some(sorted(splits))}, so it is unclear which are "
            "classes. Name the splits train, val and test, and move other folders away."
        )

    found, loose = [], []
    for image, parts in paths.items():
        split = (splits.get(parts[0]) if parts else None) or "train"
        parts = parts[1:] if splits else parts
        if (use := settings.use_of(split)) is None:
            continue
        if name := listed.get(image) or (parts and parts[0]):
            found.append((use, image, str(name)))
        else:
            loose.append(layout.sample_id(image))
    if loose:
        raise SageError(
            f"{len(loose)} images in {root} are in no class's folder: {some(loose)}. "
            "Expected, for example, train/cat/1.jpg."
        )
    if classes is None:
        _check_classes(root, found)
    classes = classes_named((name for _, _, name in found), classes, root)
    labels = {name: label for label, name in enumerate(classes.names)}
    samples = (
        (use, Sample(image, layout.sample_id(image), label=labels[name]))
        for use, image, name in found
    )
    return Dataset(classes, into_splits(samples))


def _without_wrappers(paths: dict[Path, tuple], classes: Classes | None) -> dict[Path, tuple]:
    """Folders that hold everything, as unpacking an archive makes, are no classes."""
    while len(tops := {parts[:1] for parts in paths.values()}) == 1 and (top := tops.pop()):
        if top[0].lower() in SPLIT_WORDS or (classes is not None and top[0] in classes.names):
            break
        paths = {image: parts[1:] for image, parts in paths.items()}
    return paths


def _check_classes(root: Path, found: list[tuple[str, Path, str]]) -> None:
    trained = {name for use, _, name in found if use == "train"}
    if len(trained) < 2:
        raise SageError(f"{root} needs a folder for each of at least two classes to train on.")
    if unseen := sorted({name for _, _, name in found} - trained):
        raise SageError(f"{root} has classes for validation that training lacks: {some(unseen)}.")


def _tiny_imagenet_labels(layout: Layout) -> dict[Path, str]:
    """Its validation images share one folder, and a table gives their classes."""
    labels = {}
    for table in (path for path in layout.files if path.name == "val_annotations.txt"):
        for line in read_lines(table):
            if len(fields := line.split()) < 2:
                raise SageError(f"{table} has a line without an image and a class: {line!r}.")
            labels[table.parent / "images" / fields[0]] = fields[1]
    return labels
