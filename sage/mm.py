"""Registers SAGE's backbone and its annealing hook, for MMDetection and MMSegmentation configs.

custom_imports = dict(imports=["sage.mm"])
"""

from pathlib import Path
from typing import Any

from mmengine.hooks import Hook
from mmengine.registry import HOOKS, MODELS

from sage.errors import SageError
from sage.models.standalone import FeatureBackbone


@MODELS.register_module("SageBackbone")
def build_backbone(
    init: str | None = None, pretrained: None = None, **options: Any
) -> FeatureBackbone:
    """`init` is a SAGE model file to take it from; `options` go to `FeatureBackbone.build`."""
    if pretrained is not None:
        raise SageError("Set the model's pretrained=None. SageBackbone takes its own `weights`.")
    return FeatureBackbone.build(**options) if init is None else FeatureBackbone.of(Path(init))


@HOOKS.register_module()
class SageAnnealingHook(Hook):
    """Moves the backbone's enhancements through their schedule, over the whole run."""

    def before_train(self, runner: Any) -> None:
        self.backbones = [m for m in runner.model.modules() if isinstance(m, FeatureBackbone)]
        if not self.backbones:
            raise SageError("SageAnnealingHook finds no SageBackbone in this model.")

    def before_train_iter(self, runner: Any, batch_idx: int, data_batch: Any = None) -> None:
        for backbone in self.backbones:
            backbone.set_progress(runner.iter / runner.max_iters)
