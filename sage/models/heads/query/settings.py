"""What can be set in the query head."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, model_validator

from sage.settings import Fraction, Settings


class LossSettings(Settings):
    """The first five weights serve the matching costs too."""

    classes: NonNegativeFloat = 4.0
    box: NonNegativeFloat = 5.0
    overlap: NonNegativeFloat = 2.0
    """GIoU or, for rotated boxes, KLD."""
    mask: NonNegativeFloat = 5.0
    dice: NonNegativeFloat = 5.0
    consistency: NonNegativeFloat = 0.1
    points: int = Field(default=12544, ge=16, le=1 << 20)
    vfl: bool = True
    """Off, the class loss stays focal."""
    vfl_start: Fraction = 0.5
    vfl_ramp: Fraction = 0.1

    def blend(self, progress: float) -> float:
        """From 0 (focal) to 1 (varifocal). The consistency loss fades in with it."""
        if progress >= self.vfl_start + self.vfl_ramp:
            return 1.0
        return max(progress - self.vfl_start, 0) / (self.vfl_ramp or 1)


class QuerySettings(Settings):
    masks: bool = True
    rotated: bool = False
    softmax: bool = False
    """Learned queries and one softmax over the classes, instead of selection and sigmoids."""
    per_query: bool = False
    """Predict every query's classes and mask, instead of the best (query, class) pairs."""
    width: int = Field(default=256, ge=32, le=1024, multiple_of=32)
    heads: int = Field(default=8, ge=1, le=32)
    levels: Literal[3, 5] = 3
    """The pixel decoder's levels: strides 8 to 32, or 4 to 64."""
    encoder_layers: int = Field(default=6, ge=0, le=24)
    encoder_ffn: int = Field(default=1024, ge=32, le=8192)
    decoder_layers: int = Field(default=9, ge=1, le=24)
    decoder_ffn: int = Field(default=2048, ge=32, le=8192)
    queries: int = Field(default=300, ge=1, le=10000)
    denoising: int = Field(default=100, ge=0, le=280)
    """Denoising queries an image; 0 turns denoising off."""
    label_noise: Fraction = 0.2
    box_noise: Fraction = 0.4
    saliency_init: bool = True
    boxes_from_masks: bool = True
    """Whether a query's first box is the one around its first mask."""
    detections: int | None = Field(default=100, ge=1, le=10000)
    """The most that an image gets; None is as many as there are queries, and at least 100."""
    suppression: NonNegativeFloat = 0.0
    """How strongly a box's score falls where it repeats a better box. Long runs need none."""
    loss: LossSettings = LossSettings()

    @model_validator(mode="after")
    def _heads_divide_width(self) -> "QuerySettings":
        if self.width % self.heads:
            raise ValueError(f"heads ({self.heads}) must divide width ({self.width})")
        return self
