"""A folder of images, with no labels."""

from pathlib import Path

from sage.data.formats.label_maps import is_mask
from sage.data.formats.layout import DataSettings, Layout, into_splits
from sage.data.sample import Classes, Dataset, Sample
from sage.errors import SageError


def read_folder(root: Path, settings: DataSettings, classes: Classes | None) -> Dataset:
    layout = Layout(root, settings)
    images = [image for image in layout.images if not is_mask(layout, image)]
    if not images:
        raise SageError(f"There are no images in {root}.")
    if masks := len(layout.images) - len(images):
        layout.notes.append(f"{masks} images are in folders named as masks are, and are left out.")
    samples = (
        (layout.use_of(image, unlisted="train"), Sample(image, layout.sample_id(image)))
        for image in images
    )
    return Dataset(Classes(("image",), (0,)), into_splits(samples), layout.notes)
