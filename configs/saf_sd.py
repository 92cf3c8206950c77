"""Salient or camouflaged objects with SAF-SD's head on the SAGE backbone."""

_base_ = "instance.py"

task = "saf_sd"
image = dict(scale=(1.0, 1.25), rotation=0, colour=0.2)
optimizer = dict(lr=1e-3, vit_lr_scale=0.02, clip=1.0)
