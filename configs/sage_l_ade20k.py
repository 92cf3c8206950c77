"""As sage_b_ade20k, with ViT-L."""

_base_ = "sage_b_ade20k.py"

model = dict(size="l")
