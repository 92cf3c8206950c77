"""As sage_b_tinyimagenet, with ViT-L."""

_base_ = "sage_b_tinyimagenet.py"

model = dict(size="l")
