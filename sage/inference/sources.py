"""What a user may give a model to predict, as samples."""

from collections.abc import Iterable, Iterator
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from sage.data.images import SUFFIXES, to_rgb
from sage.data.marks import is_marked
from sage.data.sample import Sample
from sage.errors import OnError, SageError, first_line, handing_over
from sage.files import walk
from sage.inference.video import is_video, read_frames

Input = str | PathLike[str] | Image.Image | np.ndarray
IN_MEMORY = Path()


def is_folder(source: object) -> bool:
    return isinstance(source, str | PathLike) and Path(source).expanduser().is_dir()


def is_one_image(source: object) -> bool:
    if isinstance(source, str | PathLike):
        return not (is_folder(source) or is_video(Path(source)))
    return isinstance(source, Image.Image) or 0 < getattr(source, "ndim", 0) < 4


def files_at(source: Path) -> list[Path]:
    """A file, or a folder's images and videos at any depth, but for SAGE's own drawings."""
    if not source.exists():
        raise SageError(f"The input {source} does not exist.")
    if not source.is_dir():
        return [source]
    files = (p for p in map(Path, walk(source)) if p.suffix.lower() in SUFFIXES or is_video(p))
    return [path for path in files if not is_marked(path)]


def samples_of(source: Input | Iterable[Input], on_error: OnError = None) -> Iterator[Sample]:
    """An unreadable video raises, unless there is an `on_error` to hand it to."""
    if isinstance(source, str | PathLike):
        if not (paths := files_at(Path(source).expanduser())):
            raise SageError(f"There are no images or videos in {source}.")
        for path in paths:
            with handing_over(on_error):
                yield from read_frames(path) if is_video(path) else [Sample(path, 0)]
    elif is_one_image(source):
        yield Sample(IN_MEMORY, 0, pixels=_pixels(source))
    elif isinstance(source, Iterable) and not isinstance(source, bytes):
        for part in source:
            yield from samples_of(part)
    else:
        raise SageError(f"Cannot predict a {type(source).__name__}. Give a path, image or array.")


def _pixels(source: Any) -> np.ndarray:
    try:
        if isinstance(source, Image.Image):
            return to_rgb(ImageOps.exif_transpose(source))
        values = np.asarray(source)
    except (OSError, TypeError, ValueError) as error:
        raise SageError(f"Cannot read an image: {first_line(error)}") from None
    values = values[..., None] if values.ndim == 2 else values
    if (
        values.dtype != np.uint8
        or values.ndim != 3
        or values.shape[2] not in (1, 3, 4)
        or not values.size
    ):
        raise SageError(
            f"An array must be uint8 RGB of [height, width, 3], not {values.dtype} of "
            f"{list(np.shape(source))}."
        )
    # A copy, since a camera's loop may refill its array before this one's batch is run.
    return values[..., [0, 0, 0] if values.shape[2] == 1 else [0, 1, 2]].copy(order="C")
