"""SAGE: one self-supervised ViT backbone, many vision tasks."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sage.errors import SageError

if TYPE_CHECKING:
    from sage.api import SageModel, backbone, load, train

__version__ = "0.1.0"
__all__ = ["SageError", "SageModel", "backbone", "load", "train"]


def __getattr__(name: str) -> Any:
    """Torch is imported at first use, so that the command's help is instant."""
    if name not in __all__:
        raise AttributeError(f"module 'sage' has no attribute '{name}'")
    import_module("sage.device")  # it prepares the environment that torch starts in
    return getattr(import_module("sage.api"), name)
