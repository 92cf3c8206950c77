"""The table that `--model` picks a row of."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Size:
    name: str  # what timm calls this size
    vit: dict[str, Any] = field(default_factory=dict)
    swin: dict[str, Any] = field(default_factory=dict)
    adapter: dict[str, Any] = field(default_factory=dict)
    heads: dict[str, dict[str, Any]] = field(default_factory=dict)  # by head type
    recipe: dict[str, Any] = field(default_factory=dict)  # what choosing it changes in a recipe

    def backbone(self, kind: str, family: str) -> dict[str, Any]:
        """The settings of a kind of backbone at this size."""
        if kind == "swin":
            window = "window7_224" if self.name == "small" else "window12_384"
            return {
                "type": kind,
                "swin": {"name": f"swin_{self.name}_patch4_{window}", **self.swin},
            }
        vit = {"name": f"vit_{self.name}_{FAMILIES[family]}", **self.vit}
        return {"type": kind, "vit": vit, **(self.adapter if kind == "sage" else {})}


FAMILIES = {"dinov2": "patch14_reg4_dinov2", "dinov3": "patch16_dinov3", "plain": "patch16_224"}

SIZES = {
    "tiny": Size(
        "small",
        vit={"width": 64, "depth": 4},
        swin={"width": 16, "depths": (1, 1, 2, 1)},
        adapter={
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
            "pdfnet": {"width": 32},
            "saf_sd": {"width": 16},
            "ospc": {"width": 32},
            "emlr": {"width": 64, "depth": 2},
        },
        recipe={
            "image.size": 128,
            "optimizer.lr": 2e-3,
            "optimizer.vit_lr_scale": 1.0,
            "optimizer.layer_decay": 1.0,
        },
    ),
    "s": Size(
        "small",
        adapter={"prior_width": 32, "fine_width": 128},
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
            "ospc": {"width": 128},
            "emlr": {"width": 256, "depth": 4},
        },
    ),
    "b": Size("base"),
    "l": Size("large"),
}
