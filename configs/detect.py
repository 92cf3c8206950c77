"""Object detection from boxes alone, fine-tuned on your own folder."""

_base_ = "instance.py"

task = "detect"
