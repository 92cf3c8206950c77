"""Checkpoints: model files that also hold the optimiser's state and the step."""

import logging
from dataclasses import asdict, dataclass, field
from pathlib import Path

from torch import Tensor

from sage.errors import SageError
from sage.models.file import TRAINING_PREFIX, read_model, write_model
from sage.models.model import ModelSpec

logger = logging.getLogger(__name__)


@dataclass
class Position:
    """How far a run has come. With the tensors, this is all of its state: the data and the noise
    follow from the step."""

    step: int = 0
    best: float | None = None
    metrics: dict[str, float] = field(default_factory=dict)


def pack(weights: dict[str, Tensor], state: dict[str, Tensor]) -> dict[str, Tensor]:
    return weights | {TRAINING_PREFIX + name: tensor for name, tensor in state.items()}


class Checkpoints:
    def __init__(self, folder: Path, keep: int) -> None:
        self.folder, self.keep = folder, keep

    def paths(self) -> list[Path]:
        """Oldest first."""
        return sorted(self.folder.glob("step_*.safetensors"))

    def save(self, spec: ModelSpec, tensors: dict[str, Tensor], position: Position) -> None:
        """Old checkpoints go only once the new one is whole and on the disk."""
        path = self.folder / f"step_{position.step:09}.safetensors"
        write_model(path, spec, tensors, position=asdict(position))
        for old in [other for other in self.paths() if other <= path][: -self.keep]:
            old.unlink()

    def newest(self) -> tuple[Path, Position, dict[str, Tensor]] | None:
        """The newest checkpoint that is whole."""
        paths = self.paths()
        for path in reversed(paths):
            try:
                header, tensors = read_model(path, training=True)
                return path, Position(**header["position"]), tensors
            except SageError as error:
                logger.warning(f"{error}\nTrying the checkpoint before it.")
        if paths:
            raise SageError(
                f"No checkpoint in {self.folder} can be read. Move it away to start again."
            )
        return None
