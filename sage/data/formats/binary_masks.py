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
    if settings.ignore_index is not None:
        raise SageError("Binary masks have no value to ignore. Leave out --ignore-index.")
    layout = Layout(root, settings, lists="Segmentation")
    pairs = label_maps.find_pairs(layout)
    if not any((read_mask(mask) > 128).any() for _, _, mask in pairs):
        raise SageError(f"No mask in {root} marks an object.")
    return Dataset(CLASSES, label_maps.splits_of(pairs, layout), layout.notes)


def read_mask(path: Path) -> np.ndarray:
    """[H, W] uint8: how much of each pixel is the object, from 0 to 255."""
    grey = read_grey(path)
    top = int(grey.max())
    if top > 128 or top == 0 or (top < 32 and path.suffix.lower() in label_maps.LOSSY):
        return grey
    if ((grey > 0) & (grey < top)).any():
        raise SageError(
            f"{path} has several values up to {top}, so it is unclear which is the object. Save "
            "it as 0 and 255 or, for several classes, use the 'semantic' recipe."
        )
    return (grey > 0) * np.uint8(255)


def read_grey(path: Path) -> np.ndarray:
    """[H, W] uint8. Of a coloured pixel it is the brightest channel, never a palette's index."""
    values = read_label_map(path)
    if values.dtype == np.uint8 and not read_palette(path):
        return values
    return read_image(Sample(path, 0)).max(-1)
