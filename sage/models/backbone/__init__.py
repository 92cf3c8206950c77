"""SAGE's backbone, and the other papers' own encoders."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from sage.models.backbone.adapter import SageBackbone
from sage.models.backbone.base import Backbone, Features
from sage.models.backbone.plain import BareVit, PlainSettings, VitPyramid
from sage.models.backbone.settings import SageSettings
from sage.models.backbone.swin import SwinBackbone, SwinBackboneSettings
from sage.settings import Settings

__all__ = ["BACKBONES", "Backbone", "BackboneSettings", "Features", "SageBackbone", "SageSettings"]

BackboneSettings = Annotated[
    SageSettings | SwinBackboneSettings | PlainSettings, Field(discriminator="type")
]

BACKBONES: dict[str, tuple[type[Settings], Callable[[Any, int, bool | Path], Backbone]]] = {
    "sage": (SageSettings, SageBackbone),
    "swin": (SwinBackboneSettings, SwinBackbone),
    "vit": (PlainSettings, VitPyramid),
    "bare": (PlainSettings, BareVit),
}
"""Each is built from its settings, the canvas's side and where its weights come from."""
