"""Checkpoints: model files that also hold the optimiser's state and the step."""

import logging
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from pathlib import Path

from torch import Tensor

from sage.errors import SageError
from sage.models.file import TRAINING_PREFIX, read_model, write_model
from sage.models.model import ModelSpec

logger = logging.getLogger(__name__)


@dataclass
class Position:
    """How far a run has come. The data and the noise follow from the step."""

    step: int = 0
    best: float | None = None
    metrics: dict[str, float] = field(default_factory=dict)


@dataclass
class Checkpoint:
    """All of a run's state. See `Step.weights` and `Step.state`."""

    position: Position
    weights: dict[str, Tensor]
    state: dict[str, Tensor]

    @property
    def trained_weights(self) -> dict[str, Tensor]:
        """Those that the optimiser moves. With EMA, `weights` is their average."""
        return {name: self.state.get(f"weight/{name}", t) for name, t in self.weights.items()}


class Checkpoints:
    def __init__(self, folder: Path, keep: int) -> None:
        self.folder, self.keep = folder, keep
        self._thread = ThreadPoolExecutor(1)
        self._writing: Future | None = None

    def paths(self) -> list[Path]:
        """Oldest first."""
        return sorted(self.folder.glob("step_*.safetensors"))

    def save(self, spec: ModelSpec, checkpoint: Checkpoint) -> None:
        """Take a copy now, and write it in the background."""
        self.wait()
        state = {TRAINING_PREFIX + name: tensor for name, tensor in checkpoint.state.items()}
        tensors = {
            n: t.detach().to("cpu", copy=True) for n, t in (checkpoint.weights | state).items()
        }
        self._writing = self._thread.submit(self._write, spec, tensors, asdict(checkpoint.position))

    def wait(self) -> None:
        """Until the last save is on the disk. Raises whatever it raised."""
        writing, self._writing = self._writing, None
        if writing is not None:
            writing.result()

    def _write(self, spec: ModelSpec, tensors: dict[str, Tensor], position: dict) -> None:
        path = self.folder / f"step_{position['step']:09}.safetensors"
        write_model(path, spec, tensors, position=position)
        # Only now that the new one is whole. A later one that is still here was found damaged.
        for old in [other for other in self.paths() if other <= path][: -self.keep]:
            old.unlink()

    def newest(self) -> Checkpoint | None:
        """The newest checkpoint that is whole."""
        paths = self.paths()
        for path in reversed(paths):
            try:
                header, tensors = read_model(path, training=True)
            except SageError as error:
                logger.warning(f"{error}\nTrying the checkpoint before it.")
                continue
            checkpoint = Checkpoint(Position(**header["position"]), {}, {})
            for name, tensor in tensors.items():
                part = checkpoint.state if name.startswith(TRAINING_PREFIX) else checkpoint.weights
                part[name.removeprefix(TRAINING_PREFIX)] = tensor
            return checkpoint
        if paths:
            raise SageError(
                f"No checkpoint in {self.folder} can be read. Move it away to start again."
            )
        return None
