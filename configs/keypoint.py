"""Top-down keypoints on 256 x 192 crops, fine-tuned on your own folder."""

_base_ = "_general.py"

task = "keypoint"
image = dict(size=256, scale=(0.75, 1.25), rotation=25, half_body=0.2)
optimizer = dict(vit_lr_scale=0.1)
