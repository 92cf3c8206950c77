"""Finding and opening image files."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from sage.data.sample import Sample
from sage.errors import SageError, first_line, some

SUFFIXES = {".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}


def find_images(folder: Path) -> list[Path]:
    """The images at any depth, without hidden files and archive litter."""
    return sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in SUFFIXES
        and not any(part.startswith((".", "__MACOSX")) for part in path.relative_to(folder).parts)
    )


def read_image(sample: Sample) -> np.ndarray:
    """[H, W, 3] uint8 RGB, in the frame that the sample's labels use."""
    with _opened(sample.path) as image:
        if _needs_turning(image, sample):
            ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith("I;16"):  # `convert` would clip these to white
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def upright_size(path: Path) -> tuple[int, int]:
    """(width, height) as a viewer shows the image, from its header alone."""
    with _opened(path) as image:
        return _upright_size(image)


def check_images(
    samples: Sequence[Sample],
    share: slice = slice(None),
    progress: Callable[[], None] = lambda: None,
) -> None:
    """Read every header, so that a bad file stops a run before its first step."""

    def problems_in(indices: range) -> list[str]:
        found = []
        for sample in map(samples.__getitem__, indices):
            progress()
            try:
                with _opened(sample.path) as image:
                    _needs_turning(image, sample)
            except SageError as error:
                found.append(str(error))
        return found

    mine = range(len(samples))[share]
    threads = 4  # hides the latency of a network disk
    with ThreadPoolExecutor(threads) as pool:
        shares = (mine[start::threads] for start in range(threads))
        problems = sorted(problem for part in pool.map(problems_in, shares) for problem in part)
    if problems:
        listed = some(problems, "\n  ")
        raise SageError(
            f"{len(problems)} of {len(mine)} images cannot be used:\n  {listed}\n"
            "Replace these files, or remove them from the labels."
        )


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            yield image
    except FileNotFoundError:
        raise SageError(f"The image {path} does not exist.") from None
    except Image.UnidentifiedImageError:
        raise SageError(f"{path} is not a readable image.") from None
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise SageError(f"Cannot read the image {path}: {first_line(error)}") from None


def _upright_size(image: Image.Image) -> tuple[int, int]:
    # The base method: PNG's own decodes the whole image in search of a late EXIF chunk.
    sideways = Image.Image.getexif(image).get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
    # Pillow already reports a TIFF's size upright.
    return image.size[::-1] if sideways and image.format != "TIFF" else image.size


def _needs_turning(image: Image.Image, sample: Sample) -> bool:
    """Labels belong to the upright image, unless only the stored one has their size."""
    if sample.size in (None, _upright_size(image)):
        return True
    if sample.size == image.size:
        return False
    raise SageError(
        "{} is {} x {} px, but its labels are for {} x {}.".format(
            sample.path, *_upright_size(image), *(sample.size or ())
        )
    )
