"""What can be set about a dataset."""

from collections.abc import Sequence
from pathlib import Path

from sage.data.split_names import SplitName
from sage.settings import Settings


class DataSettings(Settings):
    root: str | None = None
    folder: str | None = None
    """The dataset's usual folder under $SAGE_DATA, used when there is no `root`."""
    labels: str | None = None
    """Which labels to read, where a folder has several: a path inside it."""
    ignore_index: int | None = None
    """The value in label maps that is no class. By default 255, and 0 for ADE20K."""
    train_on: tuple[SplitName, ...] = ("train",)
    score_on: SplitName = "val"
    fingerprint: str | None = None
    """Filled in by the run, so that it is not resumed on other data."""
    held_out: tuple[int, ...] = ()
    """In a model file: checksums of the images held out for want of a validation split."""
    side: int | None = None
    """In a model file: the training images' median long side, in pixels."""

    def use_of(self, split: str) -> str | None:
        """What one of the folder's splits is for: "train", "val" or nothing."""
        return "val" if split == self.score_on else "train" if split in self.train_on else None

    def inside(self, root: Path) -> "DataSettings":
        """With `labels` as a path from the dataset's folder, if it was given from here."""
        place, real = Path(self.labels or root).resolve(), root.resolve()
        if self.labels and place.exists() and place.is_relative_to(real):
            return self.model_copy(update={"labels": str(place.relative_to(real))})
        return self

    def chosen(self, root: Path, files: Sequence[Path]) -> list[Path]:
        """The files at or below `labels`, which may be a name that each split's folder has."""
        if self.labels is None:
            return list(files)
        wanted = Path(self.inside(root).labels or "").parts
        return [file for file in files if _contains(file.parts[len(root.parts) :], wanted)]


def _contains(parts: tuple[str, ...], wanted: tuple[str, ...]) -> bool:
    return any(parts[start : start + len(wanted)] == wanted for start in range(len(parts)))
