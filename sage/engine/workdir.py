"""A run's folder: its lock, its config, and the files that it leaves."""

import fcntl
import filecmp
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from sage.engine.recipe import Recipe
from sage.errors import SageError, some
from sage.files import read_json, remove_drafts, write_json
from sage.settings import parse

logger = logging.getLogger(__name__)

_NO_DIFFERENCE = (
    "runtime.",
    "work_dir",
    "data.root",
    "data.folder",
    "custom_",
    "visualizer",
    "automatic",
)


class WorkDir:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.json"
        self.log = path / "train.log"
        self.metrics = path / "metrics.json"
        self.history = path / "history.jsonl"
        self.report = path / "report.html"
        self.trace = path / "trace.json"
        self.checkpoints = path / "checkpoints"
        self.last = path / "last.safetensors"
        self.best = path / "best.safetensors"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The lock ends with this process. Unlike `flock`'s, loader workers do not inherit it."""
        self.path.mkdir(parents=True, exist_ok=True)
        with (self.path / ".lock").open("a") as file:
            try:
                fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except (BlockingIOError, PermissionError):
                raise SageError(
                    f"Another run is using {self.path}. Wait for it, or choose another --work-dir."
                ) from None
            except OSError as error:
                raise SageError(
                    f"{self.path} cannot be locked ({error.strerror}), so two runs could overwrite "
                    "each other there. Choose a --work-dir on a file system that has locks."
                ) from None
            for folder in (self.path, self.checkpoints):
                remove_drafts(folder)
            yield

    def holds_a_run(self) -> bool:
        return self.config.exists() and self.log.exists()

    def recipe(self) -> Recipe:
        return parse(Recipe, read_json(self.config), str(self.config))

    def choices(self) -> dict[str, Any]:
        """What an earlier start of this run chose, which holds on any other device too."""
        if not (self._holds_models() and self.config.exists()):
            return {}
        recipe = self.recipe()
        values = _flatten(recipe.model_dump())
        return {key: values[key] for key in recipe.automatic if key in values}

    def _holds_models(self) -> bool:
        return self.last.exists() or self.best.exists() or any(self.checkpoints.glob("step_*"))

    def check(self, recipe: Recipe) -> None:
        """Refuse to mix this recipe with what another has left here."""
        if not self._holds_models():
            # Nothing was trained here, but a file that is not ours must not be overwritten.
            if self.config.exists():
                self.recipe()
            elif others := [p for p in (self.metrics, self.report, self.history) if p.exists()]:
                raise SageError(f"{others[0]} is not from a SAGE run. Choose another --work-dir.")
            return
        if not self.config.exists():
            raise SageError(f"{self.path} holds models but no config. Choose another --work-dir.")
        old, new = _what_matters(earlier := self.recipe()), _what_matters(recipe)
        for key in ("init", "weights"):
            paths = getattr(earlier.model, key), getattr(recipe.model, key)
            if _are_different_files(*paths):
                old[f"model.{key}"], new[f"model.{key}"] = paths
        if keys := [key for key in old | new if old.get(key) != new.get(key)]:
            lines = [f"{key}: {old.get(key)} there, {new.get(key)} now" for key in keys]
            listed = some(lines, "\n  ", limit=8)
            raise SageError(
                f"{self.path} holds a run with a different configuration:\n  {listed}\n"
                "Repeat its command to resume it, or choose another --work-dir."
            )

    def set_models_aside(self) -> None:
        """A run that starts afresh, for want of a checkpoint, must not replace a trained model."""
        for path in (path for path in (self.best, self.last) if path.exists()):
            names = (path.with_stem(f"{path.stem}_earlier_{number}") for number in count(1))
            kept = path.rename(next(name for name in names if not name.exists()))
            logger.warning(
                f"There is no checkpoint, so training starts again. {path} is now {kept}."
            )

    def write_config(self, recipe: Recipe) -> None:
        write_json(self.config, recipe.model_dump())


def _what_matters(recipe: Recipe) -> dict[str, Any]:
    values = _flatten(recipe.model_dump(mode="json"))
    values["model.weights"] = "pretrained" if recipe.vit_weights else "none"
    values["model.init"] = "a model" if recipe.model.init else None
    return {key: value for key, value in values.items() if not key.startswith(_NO_DIFFERENCE)}


def _are_different_files(first: str | None, second: str | None) -> bool:
    """If the first is gone, it is taken to have moved."""
    paths = Path(first or ""), Path(second or "")
    return first != second and all(map(Path.is_file, paths)) and not filecmp.cmp(*paths, False)


def _flatten(values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in values.items():
        nested = isinstance(value, dict)
        flat |= _flatten(value, f"{prefix}{key}.") if nested else {prefix + key: value}
    return flat
