"""Salient objects with PDFNet's head on the SAGE backbone, fine-tuned on your own masks."""

_base_ = "_general.py"

task = "pdfnet"
image = dict(scale=(1.0, 1.25), rotation=0, colour=0.2)
