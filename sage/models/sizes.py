"""The table that `--model` picks a row of."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Size:
    vits: dict[str, str]  # timm's name, by family
    backbone: dict[str, Any] = field(default_factory=dict)
    heads: dict[str, dict[str, Any]] = field(default_factory=dict)  # by head type
    recipe: dict[str, Any] = field(default_factory=dict)  # what choosing it changes in a recipe


def _vits(name: str) -> dict[str, str]:
    return {"dinov2": f"vit_{name}_patch14_reg4_dinov2", "dinov3": f"vit_{name}_patch16_dinov3"}


SIZES = {
    "tiny": Size(
        _vits("small"),
        backbone={
            "vit": {"width": 64, "depth": 4},
            "prior_width": 16,
            "fine_width": 32,
            "extra_extractors": 0,
            "drop_path": 0.0,
        },
        heads={
            "query": {
                "width": 64,
                "heads": 4,
                "encoder_layers": 1,
                "encoder_ffn": 128,
                "decoder_layers": 2,
                "decoder_ffn": 128,
                "queries": 30,
                "denoising": 12,
            },
            "keypoint": {"width": 32},
        },
        recipe={"image.size": 128, "optimizer.lr": 2e-3, "optimizer.vit_lr_scale": 1.0},
    ),
    "s": Size(
        _vits("small"),
        backbone={"prior_width": 32, "fine_width": 128},
        heads={
            "query": {
                "width": 128,
                "heads": 4,
                "encoder_layers": 3,
                "encoder_ffn": 512,
                "decoder_layers": 6,
                "decoder_ffn": 1024,
                "queries": 100,
                "denoising": 32,
            },
            "keypoint": {"width": 128},
        },
    ),
    "b": Size(_vits("base")),
    "l": Size(_vits("large")),
}
