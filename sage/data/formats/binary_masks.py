"""Object masks as the saliency benchmarks ship them: 0/255 or 0/1, perhaps soft, perhaps empty."""

from pathlib import Path

import numpy as np

from sage.data.formats import label_maps, mask_folders
from sage.data.formats.layout import Layout
from sage.data.images import read_image, read_label_map, read_palette
from sage.data.parallel import in_parallel
from sage.data.sample import Classes, Sample
from sage.data.split import Dataset
from sage.errors import SageError

CLASSES = Classes(("object",), (255,))


def read(layout: Layout, files: list[Path], classes: Classes | None) -> Dataset:
    if layout.settings.ignore_index is not None:
        raise SageError("Binary masks have no value to ignore. Leave out --ignore-index.")
    pairs = mask_folders.find_pairs(layout, files)

    def look(path: Path) -> tuple[tuple[int, int], list[int]]:
        mask = read_mask(path)
        counts = np.bincount(mask.ravel(), minlength=256)
        if np.count_nonzero(counts) <= 8 and counts[1:129].sum() > counts[129:].sum() / 4 > 0:
            raise SageError(_unclear(path, int(mask.max())))
        return (mask.shape[1], mask.shape[0]), [0] * int(mask.max() > 128)

    sizes, shown = zip(*in_parallel(look, [mask for _, _, mask in pairs]), strict=True)
    if not any(shown):
        raise SageError(f"No mask in {layout.root} marks an object.")
    return label_maps.to_dataset(layout, pairs, CLASSES, sizes, shown)


def are_soft(files: list[Path]) -> bool:
    """Whether the first masks have the greys of soft edges, which no index mask has."""
    greys = (np.unique(read_grey(path)) for path in files[:10] if path.suffix.lower() != ".txt")
    return any(len(found) > 100 and found[0] == 0 and found[-1] == 255 for found in greys)


def read_mask(path: Path) -> np.ndarray:
    """[H, W] uint8: how much of each pixel is the object, from 0 to 255."""
    grey = read_grey(path)
    top = int(grey.max())
    if top > 128 or top == 0 or (top < 32 and path.suffix.lower() in label_maps.LOSSY):
        return grey
    if ((grey > 0) & (grey < top)).any():
        raise SageError(_unclear(path, top))
    return (grey > 0) * np.uint8(255)


def _unclear(path: Path, top: int) -> str:
    return (
        f"{path} has several values up to {top}, so it is unclear which is the object. Save "
        "it as 0 and 255 or, for several classes, use the 'semantic' recipe."
    )


def read_grey(path: Path) -> np.ndarray:
    """[H, W] uint8. Of a coloured pixel it is the brightest channel, never a palette's index."""
    values = read_label_map(path)
    if values.dtype == np.uint8 and not read_palette(path):
        return values
    return read_image(Sample(path, 0)).max(-1)
