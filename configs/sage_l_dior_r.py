"""As sage_b_dior_r, with ViT-L."""

_base_ = "sage_b_dior_r.py"

model = dict(size="l")
