"""The backbone in MMSegmentation's own UPerNet config, under the stock runner."""

import re
from pathlib import Path

import mmseg
import torch
from mmengine.config import Config
from mmengine.registry import DefaultScope
from mmengine.runner import Runner

from sage.models.standalone import FeatureBackbone

STOCK = Path(mmseg.__file__).parent / ".mim/configs/upernet/upernet_r50_4xb4-80k_ade20k-512x512.py"


def test_a_stock_upernet_learns_on_the_backbone(generated, tmp_path, monkeypatch):
    monkeypatch.setattr(DefaultScope, "_instance_dict", type(DefaultScope._instance_dict)())
    manual = (Path(__file__).parents[1] / "docs/python.md").read_text()
    (ours,) = re.findall(r"```py\n(.*?)```", manual, re.DOTALL)
    ours = ours.replace('"s"', '"tiny"').replace("128, 384, 384, 384", "32, 64, 64, 64")
    ours = re.sub(r"_base_ = .*", f"_base_ = {str(STOCK)!r}", ours.replace("=384", "=64"))
    (tmp_path / "mine.py").write_text(ours)
    config = Config.fromfile(tmp_path / "mine.py")

    folders = {"img_path": "images/train", "seg_map_path": "masks/train"}
    steps = [{"type": name} for name in ("LoadImageFromFile", "LoadAnnotations", "PackSegInputs")]
    dataset = {
        "data_root": str(generated("semantic")),
        "data_prefix": folders,
        "img_suffix": ".png",
    }
    heads = {"channels": 16, "norm_cfg": {"type": "BN"}}
    config.merge_from_dict(
        {
            "work_dir": str(tmp_path),
            "model": {
                "decode_head": heads,
                "auxiliary_head": heads,
                "data_preprocessor": {"size": (64, 64)},
            },
            "train_dataloader": {"num_workers": 0, "persistent_workers": False},
            "train_dataloader.dataset": dataset | {"pipeline": steps, "reduce_zero_label": False},
            "train_cfg.max_iters": 30,
            "default_hooks": {"checkpoint": None, "logger": {"interval": 30}},
            "randomness": {"seed": 0},
        }
        | dict.fromkeys(("val_dataloader", "val_cfg", "val_evaluator"))
    )
    runner = Runner.from_cfg(config)
    before = runner.model.backbone.backbone.vit.timm.cls_token.clone()
    backbone = runner.train().backbone
    losses, _ = runner.message_hub.get_scalar("train/loss").data
    assert isinstance(backbone, FeatureBackbone) and losses[-5:].mean() < losses[0] - 0.3
    assert backbone.backbone.annealing.is_zero
    assert not torch.equal(before, backbone.backbone.vit.timm.cls_token)
