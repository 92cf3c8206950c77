"""Finding and opening image files."""

import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps

from sage.data.sample import Sample
from sage.errors import SageError, first_line
from sage.files import walk

# Pillow alone cannot open HEIC. It is listed so that such photos get an error, and do not vanish.
SUFFIXES = {".jpg", ".jpeg", ".jfif", ".jpe", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"}
SUFFIXES |= {".avif", ".heic", ".heif", ".pgm", ".ppm"}

# Pillow refuses twice its limit. Below that it only warns, of sizes that aerial images have.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def find_images(folder: Path) -> list[Path]:
    files = map(Path, walk(folder)) if folder.is_dir() else ()
    return [path for path in files if path.suffix.lower() in SUFFIXES]


def read_image(sample: Sample) -> np.ndarray:
    """[H, W, 3] uint8 RGB, in the frame that the sample's labels use."""
    if sample.pixels is not None:
        return sample.pixels
    with _opened(sample.path) as image:
        turning = _needs_turning(image, sample.size, sample.path)
        if re.search("RGB[AX]?;16", str(getattr(image, "tile", ""))):
            return _deep_colour(sample.path, turning)
        if turning:
            ImageOps.exif_transpose(image, in_place=True)
        return to_rgb(image)


def _deep_colour(path: Path, turning: bool) -> np.ndarray:
    """Pillow keeps the high byte alone, which leaves a 12-bit photo nearly black."""
    flags = cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION * (not turning)
    if (values := cv2.imdecode(np.fromfile(path, np.uint8), flags)) is None:
        raise ValueError("it is cut off or damaged.")
    return _eight_bits(values[..., ::-1])


def to_rgb(image: Image.Image) -> np.ndarray:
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


def upright_size(path: Path) -> tuple[int, int]:
    """(width, height) as a viewer shows the image, from its header alone."""
    with _opened(path) as image:
        return _upright_size(image)


def size_of(sample: Sample) -> tuple[int, int]:
    if sample.pixels is not None:
        return sample.pixels.shape[1], sample.pixels.shape[0]
    return sample.size or upright_size(sample.path)


def check_image(path: Path, stated: tuple[int, int] | None) -> tuple[int, int]:
    """Raise unless the file is whole, and fits the size that its labels state. Returns its size.

    JPEGs and PNGs are judged without being decoded, which would take a hundred times as long.
    """
    with _opened(path) as image:
        _needs_turning(image, stated, path)
        size = stated or _upright_size(image)
        if image.format == "PNG":
            image.verify()
        elif image.format != "JPEG" or not _ends_as_a_jpeg(image):
            image.draft(None, (1, 1))
            image.load()
    return size


def _ends_as_a_jpeg(image: Any) -> bool:
    image.fp.seek(-2, os.SEEK_END)
    return image.fp.read() == b"\xff\xd9"


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            yield image
    except FileNotFoundError:
        raise SageError(f"The image {path} does not exist.") from None
    except Image.UnidentifiedImageError:
        raise SageError(f"{path} is not a readable image.") from None
    except Image.DecompressionBombError:
        limit = 2 * (Image.MAX_IMAGE_PIXELS or 0)
        raise SageError(f"{path} is past the limit of {limit:,} pixels. Cut it up.") from None
    except (OSError, SyntaxError, ValueError) as error:
        raise SageError(f"Cannot read the image {path}: {first_line(error)}") from None


def _orientation(image: Image.Image) -> int:
    # The base method: PNG's own decodes the whole image in search of a late EXIF chunk.
    return Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)


def _upright_size(image: Image.Image) -> tuple[int, int]:
    # Pillow already reports a TIFF's size upright.
    sideways = _orientation(image) in (5, 6, 7, 8) and image.format != "TIFF"
    return image.size[::-1] if sideways else image.size


def _needs_turning(image: Image.Image, stated: tuple[int, int] | None, path: Path) -> bool:
    """Labels belong to the upright image, unless only the stored one has their size."""
    if stated in (None, upright := _upright_size(image)):
        return _orientation(image) != 1
    if stated == image.size:
        return False
    raise SageError(
        "{} is {} x {} px, but its labels are for {} x {}.".format(path, *upright, *(stated or ()))
    )
