"""Panoptic segmentation, fine-tuned on your own folder in COCO's panoptic format."""

_base_ = "instance.py"

task = "panoptic"
