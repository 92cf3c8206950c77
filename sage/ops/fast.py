"""The operators that have faster forms."""

import torch

from sage.ops import deformable, group_norm

OPERATORS = (deformable.forms, group_norm.forms)


def choose_forms(device: torch.device) -> None:
    for forms in OPERATORS:
        forms.choose(device)
