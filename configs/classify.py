"""Classification, fine-tuned on your own class folders."""

_base_ = "_general.py"

task = "classify"
image = dict(size=224, fit="short", scale=(1.0, 1.3))
optimizer = dict(lr=3e-4)
