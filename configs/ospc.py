"""Circuit boards and other thin structures, with OSPC-seg's losses on the SAGE backbone."""

_base_ = "_general.py"

task = "ospc"
# At their own resolution: shrinking an image would break its thinnest wires.
image = dict(size=224, fit="none", scale=(1.0, 1.0), vertical_flip=0.5)
