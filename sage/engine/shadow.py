"""The model that a step computes with: its layers' weights are kept in the working precision."""

from collections.abc import Sequence
from itertools import accumulate, groupby

import torch
from torch import Tensor

from sage.models.casting import castable, twin
from sage.models.model import Model

_AT_ONCE = 1 << 22
_ALIGNMENT = 8  # values: 16 bytes of bfloat16, which matrix units load fastest


class Shadow:
    """Autocast takes four kernels for each layer: two casts forward, and two back. Here the weights
    lie end to end, so that one kernel casts them all, and a few add up all their gradients."""

    def __init__(self, model: Model, dtype: torch.dtype) -> None:
        layers = castable(model) if dtype != torch.float32 else []
        self.trained = [p for p in layers if p.requires_grad and p.numel() % _ALIGNMENT == 0]
        """In the order in which they lie."""
        self.model = model
        self._exact = self._cast = model.mean.new_zeros(0)
        if not layers:
            return
        self._exact = torch.cat([self._exact, *(p.detach().flatten() for p in self.trained)])
        self._cast = self._exact.to(dtype)
        cast = {p: p.detach().to(dtype) for p in layers if not p.requires_grad}
        for parameter, exact, narrow in zip(
            self.trained, *map(self.parts, (self._exact, self._cast)), strict=True
        ):
            parameter.data, cast[parameter] = exact, narrow
        self.model = twin(model, cast)

    def __len__(self) -> int:
        return len(self._exact)

    def parts(self, flat: Tensor) -> list[Tensor]:
        """Views of a flat tensor, shaped as the `trained` parameters."""
        pieces = flat.split([p.numel() for p in self.trained]) if self.trained else ()
        return [piece.view(p.shape) for piece, p in zip(pieces, self.trained, strict=True)]

    def refresh(self) -> None:
        self._cast.copy_(self._exact)


def add_end_to_end(total: Tensor, tensors: Sequence[Tensor]) -> None:
    """Some millions of values at a time, which takes few kernels and little memory."""
    ends = accumulate(tensor.numel() for tensor in tensors)
    start = 0
    for _, group in groupby(zip(ends, tensors, strict=True), lambda pair: pair[0] // _AT_ONCE):
        joined = torch.cat([tensor.flatten() for _, tensor in group])
        total[start : start + len(joined)].add_(joined)
        start += len(joined)
