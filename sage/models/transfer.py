"""Starting a model from another, which may have another task or other classes."""

from collections import defaultdict
from math import isqrt

import torch
from torch import Tensor

from sage.errors import SageError, some
from sage.models.backbone import SageBackbone
from sage.models.model import Model
from sage.ops import resize


@torch.no_grad()
def transfer(source: Model, target: Model) -> str:
    """Copy every tensor that fits, and the rows of classes that both have. Says what was kept."""
    if isinstance(source.backbone, SageBackbone) and source.backbone.aggregation is not None:
        source.backbone.aggregation.thaw(source.backbone.annealing.falling)
    offered, tensors = source.state_dict(), target.state_dict()
    kept: dict[str, list[bool]] = defaultdict(list)
    shared_rows: set[str] = set()
    # But for batch statistics, a head's buffers describe the run that it was in.
    for name, _ in source.head.named_buffers("head"):
        if "running_" not in name:
            offered.pop(name, None)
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
        elif name.endswith("relative_position_bias_table") and theirs.shape[1] == tensor.shape[1]:
            # Swin's windows, and so these tables, depend on the image size.
            old, new = isqrt(len(theirs)), isqrt(len(tensor))
            tensor.copy_(resize.bicubic(theirs.view(1, old, old, -1), (new, new)).view_as(tensor))
            fits = True
        elif fits := theirs.shape == tensor.shape:
            tensor.copy_(theirs)
        kept[".".join(name.split(".")[:2])].append(fits)

    if not all(kept.get("backbone.vit", []) + kept.get("backbone.swin", [])):
        raise SageError(
            f"The --init model has another ViT or Swin (size {source.spec.size}, encoder "
            f"{source.spec.backbone.type}). Use that encoder, without --model or --weights."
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
