"""Building timm's models, with weights from the hub, from a file, or at random."""

from pathlib import Path
from typing import Any

from sage.errors import SageError, first_line


def create(name: str, weights: bool | Path, **options: Any) -> Any:
    import timm  # takes seconds, which the launcher and `sage score` can do without

    if not timm.is_model(name):
        raise SageError(f"timm {timm.__version__} has no model called {name}.")
    if not weights:
        return timm.create_model(name, num_classes=0, **options)
    if isinstance(weights, Path):
        options["pretrained_cfg_overlay"] = {"file": str(weights)}
    try:
        return timm.create_model(name, pretrained=True, num_classes=0, **options)
    except Exception as error:
        source = weights if isinstance(weights, Path) else "the Hugging Face hub"
        raise SageError(
            f"Cannot load the weights of {name} from {source}: {first_line(error)}\n"
            "Give a file of them with --weights FILE, or start at random with --weights none."
        ) from None
