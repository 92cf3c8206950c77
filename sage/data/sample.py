"""What every reader produces: samples in the original image's pixels."""

import pickle
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np

Mask = list[np.ndarray] | dict[str, Any]
"""Polygons, each [points, 2], or COCO's compressed run-length encoding."""


@dataclass
class Objects:
    """One row an object. Indexing filters every field together.

    Coordinates are pixels, with (0, 0) at the top left corner of the top left pixel.
    """

    boxes: np.ndarray  # [N, 4] xyxy
    labels: np.ndarray  # [N] positions in the class list
    masks: np.ndarray | None = None  # [N] of Mask, or of None where an object has no mask
    corners: np.ndarray | None = None  # [N, 4, 2] of a rotated box
    keypoints: np.ndarray | None = None  # [N, K, 3] as COCO has them: 0 is the first pixel's centre
    segments: np.ndarray | None = None  # [N] each one's value in the sample's label map
    crowd: np.ndarray | None = None  # [N] bool, in labels only: neither learned nor counted
    areas: np.ndarray | None = None  # [N], in labels only
    scores: np.ndarray | None = None  # [N], in predictions only
    box_scores: np.ndarray | None = None  # [N], the scores before mask quality is counted

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: Any) -> "Objects":
        columns = (getattr(self, column.name) for column in fields(self))
        return Objects(*(None if column is None else column[rows] for column in columns))  # type: ignore[arg-type]

    def contents(self) -> Iterator[bytes]:
        """Everything that is learned from them, for a checksum."""
        for column in (self.boxes, self.labels, self.corners, self.keypoints, self.crowd):
            yield b"" if column is None else column.tobytes()
        for mask in () if self.masks is None else self.masks:
            if isinstance(mask, dict):
                yield mask["counts"].encode()
            else:
                yield from (polygon.tobytes() for polygon in mask or ())


def mask_column(masks: Sequence[Mask | None]) -> np.ndarray:
    return np.fromiter(masks, object, len(masks))


@dataclass
class Sample:
    """An image file and its labels."""

    path: Path
    id: int | str
    size: tuple[int, int] | None = None  # (width, height), as the labels state it
    objects: Objects | None = None
    label: int | None = None  # the whole image's class
    label_map: Path | None = None  # an image of class or segment values
    regions: Objects | None = None  # a detector's boxes, for a task that looks at each in turn


class Split(Sequence[Sample]):
    """Samples packed into one array, which loader workers share instead of copying."""

    def __init__(self, samples: Iterable[Sample]) -> None:
        packed = [pickle.dumps(sample, pickle.HIGHEST_PROTOCOL) for sample in samples]
        self._offsets = np.cumsum([0, *map(len, packed)])
        self._bytes = np.frombuffer(b"".join(packed), np.uint8)

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, index: int) -> Sample:  # type: ignore[override]
        index = range(len(self))[index]
        return pickle.loads(self._bytes[self._offsets[index] : self._offsets[index + 1]].data)

    def fingerprint(self) -> str:
        """Changes with the images' names and their labels, but not with the folder's place."""
        checksum, every = 0, len(self) // 2000 + 1
        for index, sample in enumerate(self):
            checksum = zlib.crc32(ascii((sample.path.name, sample.label)).encode(), checksum)
            for part in () if sample.objects is None else sample.objects.contents():
                checksum = zlib.crc32(part, checksum)
            if sample.label_map is not None and index % every == 0:  # reading all would be slow
                checksum = zlib.crc32(sample.label_map.read_bytes(), checksum)
        return f"{len(self)} images, labels {checksum:08x}"


@dataclass(frozen=True)
class Classes:
    """Class names in the model's order, and the id that the user's files give to each."""

    names: tuple[str, ...]
    ids: tuple[int, ...]
    ignored: tuple[int, ...] = ()  # the values in label maps that are no class
    stuff: tuple[int, ...] = ()  # positions of the classes that have no instances, such as sky
    keypoints: tuple[str, ...] = ()
    skeleton: tuple[tuple[int, int], ...] = ()  # pairs of keypoints, counted from 0
    sigmas: tuple[float, ...] = ()  # how loosely each keypoint is labelled, for OKS

    def __post_init__(self) -> None:
        if not 0 < len(self.names) == len(self.ids) <= 100_000:
            raise ValueError("there must be 1 to 100,000 classes, each with a name and an id")

    def __len__(self) -> int:
        return len(self.names)

    def fingerprint(self) -> str:
        return f"classes {zlib.crc32(ascii(self).encode()):08x}"


@dataclass
class Dataset:
    classes: Classes
    splits: dict[str, Split]  # "train", "val" or both
    notes: list[str] = field(default_factory=list)  # what was dropped, repaired or decided
    held_out: tuple[int, ...] = ()  # see `DataSettings.held_out`
