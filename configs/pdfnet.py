"""Salient objects with PDFNet's head on the SAGE backbone, fine-tuned on your own masks."""

_base_ = "instance.py"

task = "pdfnet"
image = dict(scale=(1.0, 1.25), rotation=0, colour=0.2)
optimizer = dict(lr=1e-3, vit_lr_scale=0.02, clip=1.0)
