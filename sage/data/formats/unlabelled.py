"""A folder of images, with no labels."""

from pathlib import Path

from sage.data.formats.layout import Layout
from sage.data.sample import Classes, Sample
from sage.data.split import Dataset, Split


def photos(layout: Layout) -> list[Path]:
    return [image for image in layout.images if not layout.is_mask(image)]


def read(layout: Layout, files: list[Path], classes: Classes | None) -> Dataset:
    if masks := sum(map(layout.is_mask, layout.images)):
        layout.notes.append(f"{masks} images are in folders named as masks are, and are left out.")
    uses = {image: use for image in files if (use := layout.use_of(image, unlisted="train"))}
    samples = [Sample(image, layout.sample_id(image)) for image in uses]
    return Dataset.of(Classes(("image",), (0,)), Split.pack(samples), [*uses.values()])
