"""Semantic segmentation, fine-tuned on your own images and masks."""

_base_ = "instance.py"

task = "semantic"
image = dict(fit="short", scale=(0.75, 1.5), colour=0.2)
