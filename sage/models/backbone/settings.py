"""What can be set in SAGE's backbone."""

from typing import Literal

from pydantic import Field

from sage.models.backbone.annealing import AnnealingSettings
from sage.models.backbone.vit import VitSettings
from sage.settings import Settings


class SageSettings(Settings):
    type: Literal["sage"] = "sage"
    vit: VitSettings = VitSettings()
    prior_width: int = Field(default=64, ge=8, le=256, multiple_of=8)
    """The spatial prior's channels at stride 4."""
    prior_norm: Literal["group", "batch"] = "group"
    fine_width: int = Field(default=256, ge=8, le=2048, multiple_of=8)
    """Output channels at stride 4. The other strides have the ViT's width."""
    extra_extractors: int = Field(default=2, ge=0, le=8)
    injectors: bool = False
    drop_path: float = Field(default=0.3, ge=0, lt=1)
    """How often an extractor's feed-forward branch is left out for an image."""

    saliency: bool = True
    """Off, saliency is 0.5 everywhere, so it guides nothing."""
    gate: bool = True
    film: bool = True
    laplacian: bool = True
    laplacian_uses_saliency: bool = True
    aggregation: bool = True
    """Off, each scale reads the end of its quarter of the ViT."""
    detail_blocks: int = Field(default=1, ge=0, le=2)
    """How many of the ViT's last blocks the 2 x 2 crops pass through; 0 turns the branch off."""
    annealing: AnnealingSettings = AnnealingSettings()
