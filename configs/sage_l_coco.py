"""SAGE-L on COCO, boxes and masks, with the paper's settings."""

_base_ = "sage_b_coco.py"

model = dict(size="l")
