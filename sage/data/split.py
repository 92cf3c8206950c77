"""Many samples as a few arrays, which workers share instead of copying and a file can hold."""

import json
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from sage.data.sample import Classes, Mask, Objects, Sample, mask_column

_encode_mask = msgspec.json.Encoder(enc_hook=lambda polygon: polygon.ravel().tolist()).encode


@dataclass
class Split(Sequence[Sample]):
    """A span is where a piece of JSON starts and ends in `text`. So filtering moves no text."""

    text: np.ndarray  # uint8
    records: np.ndarray  # [images, 2]: spans of each one's path, id and label map
    sizes: np.ndarray  # [images, 2]; 0 where it is not known
    labels: np.ndarray  # [images]; -1 where the whole image has no class
    objects: Objects  # of all images in order. Its masks are [N, 2] spans, empty for no mask.
    owners: np.ndarray  # [N]: each object's image

    @classmethod
    def pack(
        cls, samples: Sequence[Sample], objects: Objects | None = None, owners: Any = ()
    ) -> "Split":
        """A mask may be given as its JSON text."""
        objects = Objects(np.zeros((0, 4)), np.zeros(0, int)) if objects is None else objects
        owners = np.asarray(owners, np.int64)
        order = np.argsort(owners, kind="stable")
        pieces: list[Any] = [
            json.dumps([str(s.path), s.id, s.label_map and str(s.label_map)]).encode()
            for s in samples
        ]
        for mask in () if objects.masks is None else objects.masks:
            ready = isinstance(mask, msgspec.Raw)
            pieces.append(b"" if mask is None else mask if ready else _encode_mask(mask))
        ends = np.cumsum([0, *map(len, pieces)])
        spans = np.column_stack([ends[:-1], ends[1:]])
        masks = None if objects.masks is None else spans[len(samples) :]
        return cls(
            np.frombuffer(b"".join(pieces), np.uint8),
            spans[: len(samples)],
            np.array([sample.size or (0, 0) for sample in samples], np.int64).reshape(-1, 2),
            np.array([-1 if s.label is None else s.label for s in samples], np.int64),
            replace(objects, masks=masks)[order],
            owners[order],
        )

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, index: int) -> Sample:  # type: ignore[override]
        index = range(len(self))[index]
        sample = self.bare(index)
        sample.objects = objects = self.objects[
            slice(*self.owners.searchsorted([index, index + 1]))
        ]
        if objects.masks is not None:
            objects.masks = mask_column([self.mask(span) for span in objects.masks.tolist()])
        return sample

    def bare(self, index: int) -> Sample:
        """A sample without its objects, which is quicker to make."""
        start, end = self.records[index].tolist()
        path, key, label_map = json.loads(self.text[start:end].tobytes().decode())
        (width, height), label = self.sizes[index].tolist(), int(self.labels[index])
        size = (width, height) if width else None
        return Sample(
            Path(path),
            key,
            size,
            None,
            label if label >= 0 else None,
            label_map and Path(label_map),
        )

    def paths(self) -> list[str]:
        records = b",".join(self.text[start:end].data for start, end in self.records.tolist())
        return [path for path, _, _ in json.loads(b"[" + records + b"]")]

    def mask(self, span: Sequence[int]) -> Mask | None:
        if span[0] == span[1]:
            return None
        mask = msgspec.json.decode(self.text[span[0] : span[1]].data)
        return mask if isinstance(mask, dict) else [np.array(p, float).reshape(-1, 2) for p in mask]

    @property
    def masked(self) -> np.ndarray:
        """[N] bool: the objects that have a mask."""
        spans = self.objects.masks
        return np.zeros(len(self.objects), bool) if spans is None else spans[:, 1] > spans[:, 0]

    def images(self, rows: np.ndarray) -> "Split":
        """Only the images in these rows, which are in increasing order."""
        places = np.full(len(self), -1)
        places[rows] = np.arange(len(rows))
        kept = self.keeping(places[self.owners] >= 0)
        return kept._with_rows(rows, places[kept.owners])

    def keeping(self, objects: np.ndarray) -> "Split":
        """The same images, with only the objects that this [N] bool marks."""
        rows: Any = np.flatnonzero(objects)
        if len(rows) and rows[-1] - rows[0] == len(rows) - 1:  # one run, which needs no copy
            rows = slice(rows[0], rows[-1] + 1)
        return replace(self, objects=self.objects[rows], owners=self.owners[rows])

    def one_an_object(self) -> "Split":
        return self._with_rows(self.owners, np.arange(len(self.owners)))

    def _with_rows(self, rows: np.ndarray, owners: np.ndarray) -> "Split":
        columns = self.records[rows], self.sizes[rows], self.labels[rows]
        return Split(self.text, *columns, self.objects, owners)

    def fingerprint(self, names: Sequence[str]) -> str:
        """Changes with the images' `names` and their labels, but not with the folder's place."""
        checksum = zlib.crc32(ascii(names).encode())
        columns = vars(self.objects) | {"owners": self.owners, "whole": self.labels}
        if (spans := columns.pop("masks")) is not None:
            for start, end in spans[:: len(spans) // 20_000 + 1].tolist():
                checksum = zlib.crc32(self.text[start:end].data, checksum)
        for column in (column for column in columns.values() if column is not None):
            checksum = zlib.crc32(column.tobytes(), checksum)
        for index in range(0, len(self), len(self) // 2000 + 1):  # reading all would be slow
            if (label_map := self.bare(index).label_map) is not None:
                checksum = zlib.crc32(label_map.read_bytes(), checksum)
        return f"{len(self)} images, labels {checksum:08x}"


@dataclass
class Dataset:
    """Of a label map, the "objects" are the classes that it shows, each boxed by the image."""

    classes: Classes
    samples: Split
    rows: dict[str, np.ndarray]  # those of `samples` that are for "train" and for "val"
    notes: list[str] = field(default_factory=list)  # what was dropped, repaired or decided
    format: str = ""
    fingerprint: str = ""  # of the training split
    held_out: tuple[int, ...] = ()  # see `DataSettings.held_out`

    @classmethod
    def of(cls, classes: Classes, samples: Split, uses: Sequence[str | None]) -> "Dataset":
        marks = np.array([use or "" for use in uses])
        rows = {use: np.flatnonzero(marks == use) for use in ("train", "val") if use in uses}
        return cls(classes, samples, rows)

    @cached_property
    def splits(self) -> dict[str, Split]:
        return {use: self.samples.images(rows) for use, rows in self.rows.items()}
