"""As sage_b_ade20k_instance, with ViT-L."""

_base_ = "sage_b_ade20k_instance.py"

model = dict(size="l")
