"""Rotated boxes, fine-tuned on your own folder."""

_base_ = "instance.py"

task = "oriented"
image = dict(scale=(0.8, 1.5), vertical_flip=0.5)
