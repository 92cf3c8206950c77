"""Salient or camouflaged objects with SAF-SD's head on the SAGE backbone."""

_base_ = "_general.py"

task = "saf_sd"
image = dict(scale=(1.0, 1.25), rotation=0, colour=0.2)
