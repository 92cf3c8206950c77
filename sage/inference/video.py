"""Reading and writing video, one frame at a time."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import cv2
import numpy as np

from sage.data.sample import Sample
from sage.errors import SageError
from sage.files import replacing

logger = logging.getLogger(__name__)

SUFFIXES = {".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv"}


def is_video(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def length_and_rate(path: Path) -> tuple[int, float]:
    """As the file states them; the length may be an estimate."""
    with _opened(path) as capture:
        frames, rate = capture.get(cv2.CAP_PROP_FRAME_COUNT), capture.get(cv2.CAP_PROP_FPS)
    return max(int(frames), 0), rate if 0 < rate < 1000 else 25.0


def read_frames(path: Path) -> Iterator[Sample]:
    """Upright, as a player shows them. A frame's id is its number, from 0."""
    with _opened(path) as capture:
        for number in count():
            read, frame = capture.read()
            if not read:
                break
            yield Sample(path, number, pixels=cv2.cvtColor(frame, cv2.COLOR_BGR2RGB))
    if not number:
        raise SageError(f"{path} is not a readable video.")
    if number < 0.9 * (stated := length_and_rate(path)[0]):
        logger.warning(f"{path} ends after {number} of the {stated} frames that it states.")


@contextmanager
def writing_video(path: Path, rate: float, mark: bytes) -> Iterator[Callable[[np.ndarray], None]]:
    """Yields what adds an RGB frame to an MP4 file. It ends in `mark`, which players skip."""
    writer = cv2.VideoWriter()
    with replacing(path, keep_suffix=True) as draft:

        def add(frame: np.ndarray) -> None:
            codec, size = cv2.VideoWriter_fourcc(*"mp4v"), (frame.shape[1], frame.shape[0])
            if not (writer.isOpened() or writer.open(str(draft.resolve()), codec, rate, size)):
                raise SageError(f"Cannot write the video {path}, of {size[0]} x {size[1]} px.")
            writer.write(cv2.cvtColor(frame, cv2.COLOR_RGB2BGR))

        try:
            yield add
        finally:
            writer.release()
        with draft.open("ab") as file:
            file.write((8 + len(mark)).to_bytes(4, "big") + b"free" + mark)


@contextmanager
def _opened(path: Path) -> Iterator[cv2.VideoCapture]:
    capture = cv2.VideoCapture(str(path.resolve()), cv2.CAP_FFMPEG)  # never taken for an address
    capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
    try:
        yield capture
    finally:
        capture.release()
