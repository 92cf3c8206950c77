"""Classification: a folder a class, and Tiny ImageNet's own layout."""

from pathlib import Path

from sage.data.formats.layout import PHOTO_FOLDERS, Layout
from sage.data.formats.names import classes_named
from sage.data.sample import Classes, Sample
from sage.data.split import Dataset, Split
from sage.data.split_names import SPLIT_WORDS, SplitName, own_words, split_in
from sage.errors import SageError, some
from sage.files import read_lines


def label_files(layout: Layout) -> list[Path]:
    """The images, if they lie in several folders and none of those is named for images as such."""
    folders = {folder: folder.parts for folder in map(layout.folder_of, layout.images)}
    tops = {
        top
        for parts in _without_wrappers(folders, None).values()
        for top in (parts[1:2] if parts and split_in(parts[0]) else parts[:1])
    }
    tiny_imagenet = bool(layout.named("val_annotations.txt"))
    named = {top.lower() for top in tops}
    return layout.images if tiny_imagenet or (tops and not named & PHOTO_FOLDERS) else []


def read(layout: Layout, files: list[Path], classes: Classes | None) -> Dataset:
    root, settings = layout.root, layout.settings
    listed = _tiny_imagenet_labels(layout)
    paths = {image: layout.folder_of(image).parts for image in files}
    paths = _without_wrappers(paths, classes)
    tops = {parts[0] for parts in paths.values() if parts}
    splits = _splits(tops, nested=all(len(parts) > 1 for parts in paths.values()))
    if splits and (others := sorted(tops - splits.keys())):
        raise SageError(
            f"{root} has {some(others)} beside {some(sorted(splits))}, so it is unclear which are "
            "classes. Name the splits train, val and test, and move other folders away."
        )

    found, loose = [], []
    for image, parts in paths.items():
        top = parts[0] if parts and splits else None
        parts = parts[1:] if top else parts
        if len(parts) > 1 and parts[0] == top:  # an archive was unpacked into its own name
            parts = parts[1:]
        if (use := settings.use_of(splits[top]) if top else layout.listed_use(image)) is None:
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
    samples = [Sample(path, layout.sample_id(path), label=labels[name]) for _, path, name in found]
    return Dataset.of(classes, Split.pack(samples), [use for use, _, _ in found])


def _splits(tops: set[str], nested: bool) -> dict[str, SplitName]:
    """A class may be called "test tube", but pets_train beside pets_val is a split."""
    named = {top: split for top in tops if (split := split_in(top))}
    if nested and len(named) == len(tops):
        return named
    return {top: s for top, s in named.items() if not own_words(top)}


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
    for table in layout.named("val_annotations.txt"):
        for line in read_lines(table):
            if len(fields := line.split()) < 2:
                raise SageError(f"{table} has a line without an image and a class: {line!r}.")
            labels[table.parent / "images" / fields[0]] = fields[1]
    return labels
