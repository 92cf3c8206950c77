"""What can be set in the SAF-SD head."""

from typing import Literal

from pydantic import Field, NonNegativeFloat

from sage.settings import Fraction, Settings


class SafSdSettings(Settings):
    width: int = Field(default=64, ge=8, le=64, multiple_of=8)
    norm: Literal["group", "batch"] = "group"
    distillation: bool = True
    """Off, the plain decoder trains alone."""
    dense_aspp: bool = True
    affm: bool = True
    s3wm: bool = True
    attention_fusion: bool = True
    literal: bool = False
    """Judge each mask by another forward pass on the masked image, as the paper describes."""
    judges: bool = False
    """Cluster by a frozen ResNet-50's features and fuse a frozen ViT-B's attention, as it does."""
    attention_layers: int = Field(default=10, ge=2, le=12)
    merge_below: Fraction = 0.1
    accept: Fraction = 0.75
    reject: Fraction = 0.5
    divergence: Fraction = 0.2
    branch_weight: NonNegativeFloat = 0.5
    teacher_weight: NonNegativeFloat = 0.3
