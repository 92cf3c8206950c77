"""Object masks as the saliency benchmarks ship them: 0/255 or 0/1, perhaps soft, perhaps empty."""

from pathlib import Path

import numpy as np

from sage.data.formats import label_maps
from sage.data.formats.layout import DataSettings, Layout
from sage.data.images import read_image, read_label_map, read_palette
from sage.data.sample import Classes, Dataset, Sample
from sage.errors import SageError

CLASSES = Classes(("object",), (255,))


def read_folder(root: Path, settings: DataSettings, classes: Classes | None) -> Dataset:
    layout = Layout(root, settings, lists="Segmentation")
    pairs = label_maps.find_pairs(layout)
    if not any((read_mask(mask) > 128).any() for _, _, mask in pairs):
        raise SageError(
            f"No mask in {root} marks an object with 1 or 255. For masks of several classes, use "
            "the 'semantic' recipe."
        )
    return Dataset(CLASSES, label_maps.splits_of(pairs, layout), layout.notes)


def read_mask(path: Path) -> np.ndarray:
    """[H, W] uint8: how much of each pixel is the object, from 0 to 255."""
    values = read_label_map(path)
    if values.max() <= 1:
        return values.astype(np.uint8) * np.uint8(255)
    return read_grey(path, values)


def read_grey(path: Path, values: np.ndarray | None = None) -> np.ndarray:
    """[H, W] uint8; of a coloured pixel, its brightest channel. `values` saves reading it again."""
    values = read_label_map(path) if values is None else values
    if values.dtype == np.uint8 and not read_palette(path):
        return values
    grey = read_image(Sample(path, 0)).max(-1)
    return grey * np.uint8(255) if grey.max() == 1 else grey
