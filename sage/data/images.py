"""Finding and opening image files."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps

from sage.data.sample import Sample
from sage.errors import SageError, first_line, some

T = TypeVar("T")
R = TypeVar("R")

# Pillow alone cannot open HEIC. It is listed so that such photos get an error, and do not vanish.
SUFFIXES = {".jpg", ".jpeg", ".jfif", ".jpe", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"}
SUFFIXES |= {".avif", ".heic", ".heif", ".pgm", ".ppm"}


def find_files(folder: Path, above: tuple[Path, ...] = ()) -> list[Path]:
    """The files at any depth, through links, in order, without hidden ones and archive litter."""
    if not folder.is_dir() or (real := folder.resolve()) in above:  # a link that leads back up
        return []
    found = []
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if not entry.name.startswith((".", "__MACOSX")):
            path = folder / entry.name
            found += find_files(path, (*above, real)) if entry.is_dir() else [path]
    return found


def find_images(folder: Path) -> list[Path]:
    return [path for path in find_files(folder) if path.suffix.lower() in SUFFIXES]


def read_image(sample: Sample) -> np.ndarray:
    """[H, W, 3] uint8 RGB, in the frame that the sample's labels use."""
    with _opened(sample.path) as image:
        if _needs_turning(image, sample):
            ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith(("I", "F")):  # `convert` would clip these
            image = Image.fromarray(_eight_bits(np.asarray(image)))
        return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def _eight_bits(values: np.ndarray) -> np.ndarray:
    """Deep files are seldom full: the range is the first of 0-1, 8, 12 and 16 bits that fits."""
    tops = (1, 255, 4095, 65535) if values.dtype.kind == "f" else (255, 4095, 65535)
    if not (values.min() >= 0 and values.max() <= tops[-1]):
        raise ValueError("its values are not all from 0 to 65,535. Save it with 8 or 16 bits.")
    top = next(top for top in tops if values.max() <= top)
    return (values * (255 / top)).round().astype(np.uint8)


def read_palette(path: Path) -> list[int]:
    """Red, green and blue for each index; empty unless the image has a palette."""
    with _opened(path) as image:
        return (image.getpalette() or []) if image.mode == "P" else []


def read_label_map(path: Path) -> np.ndarray:
    """[H, W] of the values as stored: indices, palette entries, or int32 colours as 0xRRGGBB."""
    with _opened(path) as image:
        ImageOps.exif_transpose(image, in_place=True)
        values = np.asarray(image.convert("L") if image.mode == "1" else image)
    if values.ndim == 2:
        return values.astype(np.uint8 if values.itemsize == 1 else np.int64)
    if values.shape[2] in (2, 4) and (values[..., :-1] == values[0, 0, :-1]).all():
        alpha = values[..., -1]  # one colour, and the shape in its transparency
        if alpha.min() < alpha.max():
            return alpha
    if values.shape[2] < 3:  # grey with alpha
        return values[..., 0]
    red, green, blue = values[..., :3].astype(np.int32).transpose(2, 0, 1)
    return red << 16 | green << 8 | blue


def jitter_colours(image: np.ndarray, amount: float, rng: np.random.Generator) -> np.ndarray:
    """Change brightness, contrast and saturation by up to `amount`, in one pass over the pixels."""
    if not amount:
        return image
    brightness, contrast, saturation = 1 + rng.uniform(-amount, amount, 3)
    mix = saturation * np.eye(3) + (1 - saturation) * np.array([0.299, 0.587, 0.114])
    offset = np.full(3, (1 - contrast) * image[::8, ::8].mean())
    return cv2.transform(image, brightness * np.column_stack([contrast * mix, offset]))


def in_threads(work: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Threads hide the latency of a network disk, and decoders release the interpreter."""
    length = min(len(items) // 8 + 1, 64)
    runs = (items[start : start + length] for start in range(0, len(items), length))
    with ThreadPoolExecutor(4) as pool:
        return [result for run in pool.map(lambda r: list(map(work, r)), runs) for result in run]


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

    def problem_with(index: int) -> str | None:
        progress()
        sample = samples[index]
        try:
            with _opened(sample.path) as image:
                _needs_turning(image, sample)
        except SageError as error:
            return str(error)
        return None

    mine = range(len(samples))[share]
    problems = sorted({problem for problem in in_threads(problem_with, mine) if problem})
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
