"""Semantic segmentation, fine-tuned on your own images and masks."""

_base_ = "_general.py"

task = "semantic"
image = dict(fit="short", scale=(0.75, 1.5), colour=0.2)
optimizer = dict(lr=5e-4, vit_lr_scale=0.04, clip=0.1)
