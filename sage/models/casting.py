"""Weights that are cast to the working precision once, where autocast would do so at every use."""

import copy
from collections.abc import Mapping

from torch import Tensor, nn

from sage.models.layers import Conv, LayerNorm
from sage.models.model import Model


def castable(model: Model) -> list[nn.Parameter]:
    """The parameters that are narrowed at every use under autocast."""
    return [
        parameter
        for layer in model.modules()
        if type(layer) is nn.Linear or isinstance(layer, Conv | LayerNorm)
        for parameter in layer.parameters()
    ]


def twin(model: Model, cast: Mapping[nn.Parameter, Tensor]) -> Model:
    """A model that shares all of this one's tensors, but has `cast` in place of those given."""
    tensors = {id(tensor): tensor for tensor in (*model.parameters(), *model.buffers())}
    tensors |= {id(old): nn.Parameter(new.detach(), old.requires_grad) for old, new in cast.items()}
    return copy.deepcopy(model, tensors)
