"""Starting a model from another, which may have another task or other classes."""

from collections import defaultdict

import torch
from torch import Tensor

from sage.errors import SageError, some
from sage.models.backbone import SageBackbone
from sage.models.model import Model


@torch.no_grad()
def transfer(source: Model, target: Model) -> str:
    """Copy every tensor that fits, and the rows of classes that both have. Says what was kept."""
    if isinstance(source.backbone, SageBackbone) and source.backbone.aggregation is not None:
        source.backbone.aggregation.thaw(source.backbone.annealing.falling)
    offered, tensors = source.state_dict(), target.state_dict()
    kept: dict[str, list[bool]] = defaultdict(list)
    shared_rows: set[str] = set()
    for name, tensor in tensors.items():
        layer = name.removeprefix("head.").rpartition(".")[0]
        theirs = offered.get(name)
        if theirs is None:
            fits = False
        elif layer in target.head.row_names and layer in source.head.row_names:
            rows = _copy_rows(
                theirs, source.head.row_names[layer], tensor, target.head.row_names[layer]
            )
            shared_rows.update(rows)
            fits = bool(rows)
        elif fits := theirs.shape == tensor.shape:
            tensor.copy_(theirs)
        kept[".".join(name.split(".")[:2])].append(fits)

    if not all(kept.get("backbone.vit", []) + kept.get("backbone.swin", [])):
        raise SageError(
            f"The --init model has another ViT or Swin (size {source.spec.size}, encoder "
            f"{source.spec.backbone.type}). Leave out --model and --weights to take its own."
        )
    groups = {
        "kept": [part for part, fits in kept.items() if all(fits)],
        "partly kept": [
            f"{p} ({sum(f)} of {len(f)})" for p, f in kept.items() if 0 < sum(f) < len(f)
        ],
        "new": [part for part, fits in kept.items() if not any(fits)],
    }
    lines = [f"  {title}: {', '.join(parts)}" for title, parts in groups.items() if parts]
    return "\n".join([*lines, f"  outputs kept by name: {some(sorted(shared_rows)) or 'none'}"])


def _copy_rows(
    source: Tensor, source_names: tuple[str, ...], target: Tensor, target_names: tuple[str, ...]
) -> list[str]:
    if source.shape[1:] != target.shape[1:]:
        return []
    rows = {name: row for row, name in enumerate(source_names)}
    shared = {row: name for row, name in enumerate(target_names) if name in rows}
    target[list(shared)] = source[[rows[name] for name in shared.values()]]
    return list(shared.values())
