"""The operators that have faster forms."""

import torch

from sage.ops import deformable, group_norm, rectified, rotary

OPERATORS = (deformable.forms, group_norm.forms, rotary.forms, rectified.forms)


def choose_forms(device: torch.device, dtype: torch.dtype = torch.float32) -> None:
    """Each is checked in `dtype`, the working precision."""
    for forms in OPERATORS:
        forms.choose(device, dtype)
