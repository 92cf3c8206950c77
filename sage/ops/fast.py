"""The operators that have faster forms."""

import torch

from sage.ops import deformable, group_norm, rectified, rotary

OPERATORS = (deformable.forms, group_norm.forms, rotary.forms, rectified.forms)


def choose_forms(device: torch.device) -> None:
    for forms in OPERATORS:
        forms.choose(device)
