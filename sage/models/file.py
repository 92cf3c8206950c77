"""The model file: safetensors, with the model's description as JSON. It is only ever data."""

import json
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from sage import __version__
from sage.errors import SageError, first_line, some
from sage.files import replacing
from sage.models.model import Model, ModelSpec
from sage.settings import parse

FORMAT = 1
TRAINING_PREFIX = "training/"
"""A checkpoint is a model file with more tensors, whose names start with this."""


def write_model(path: Path, spec: ModelSpec, tensors: Mapping[str, Tensor], **details: Any) -> None:
    header = {"format": FORMAT, "version": __version__, "spec": spec.model_dump(), **details}
    text = json.dumps(header)
    on_host = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    metadata = {"sage": text, "checksums": json.dumps(_checksums(text, on_host))}
    with replacing(path) as draft:
        draft.write_bytes(save(on_host, metadata))


def read_model(path: Path, training: bool = False) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The header and the tensors; those that only training needs come if `training` is set."""
    with _opened(path) as file:
        metadata, names = file.metadata() or {}, file.keys()
        header = json.loads(metadata["sage"])
        if header["format"] > FORMAT:
            raise SageError(f"{path} was written by a newer SAGE. Upgrade SAGE to open it.")
        tensors = {
            n: file.get_tensor(n) for n in names if training or not n.startswith(TRAINING_PREFIX)
        }
        stored = json.loads(metadata["checksums"])
        if any(stored[part] != crc for part, crc in _checksums(metadata["sage"], tensors).items()):
            raise SageError(f"{path} is damaged: its contents do not match their checksum.")
    return header, tensors


def _checksums(header: str, tensors: Mapping[str, Tensor]) -> dict[str, int]:
    """A crash or a bad disk can leave a file of the right length with the wrong bytes."""
    sums = {"model": zlib.crc32(header.encode())}
    for name in sorted(tensors):
        part = "training" if name.startswith(TRAINING_PREFIX) else "model"
        content = tensors[name].reshape(-1).view(torch.uint8).numpy().data
        sums[part] = zlib.crc32(content, zlib.crc32(name.encode(), sums.get(part, 0)))
    return sums


def read_spec(path: Path) -> ModelSpec:
    with _opened(path) as file:
        return parse(ModelSpec, json.loads((file.metadata() or {})["sage"])["spec"], str(path))


def load_model(path: Path, head: dict[str, Any] | None = None) -> Model:
    """The model in a model file or a checkpoint, on the CPU and ready to predict.

    `head` changes settings of its head.
    """
    header, tensors = read_model(path)
    spec = parse(ModelSpec, header.get("spec"), str(path))
    if unknown := (head or {}).keys() - spec.head.keys():
        raise SageError(f"{path} is a {spec.task} model, which has no setting {some([*unknown])}.")
    model = Model(spec.model_copy(update={"head": spec.head | (head or {})}))
    if len(without_training_parts(tensors)) == len(tensors):
        model.head.training_only = None
    check_fit(path, tensors, model.state_dict())
    model.load_state_dict(tensors)
    return model.eval()


def without_training_parts(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: t for name, t in weights.items() if not name.startswith("head.training_only.")}


def check_fit(path: Path, found: Mapping[str, Tensor], wanted: Mapping[str, Tensor]) -> None:
    shapes = [{(name, t.shape) for name, t in tensors.items()} for tensors in (found, wanted)]
    if wrong := sorted({name for name, _ in shapes[0] ^ shapes[1]}):
        raise SageError(f"The tensors in {path} do not fit its model: {some(wrong, limit=3)}.")


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    if not path.is_file():
        problem = "is a folder" if path.is_dir() else "does not exist"
        raise SageError(f"The model file {path} {problem}. Name a .safetensors file from a run.")
    try:
        with safe_open(path, "pt") as file:
            yield file
    except (KeyError, TypeError, ValueError, RecursionError):
        raise SageError(f"{path} is not a SAGE model file: it has no valid description.") from None
    except (SafetensorError, OSError) as error:
        raise SageError(f"{path} is damaged or is not a model file: {first_line(error)}") from None
