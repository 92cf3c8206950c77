"""As sage_b_coco_keypoints, with ViT-L."""

_base_ = "sage_b_coco_keypoints.py"

model = dict(size="l")
