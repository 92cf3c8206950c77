"""Multi-scale deformable attention, in the fastest form that each device has."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module

import torch
from torch import Tensor

from sage.errors import first_line
from sage.ops.deformable import bags, plain
from sage.ops.grids import Shapes

logger = logging.getLogger(__name__)

Attend = Callable[[Tensor, Shapes, Tensor, Tensor], Tensor]

FAST_FORMS = {"cpu": "bags", "cuda": "fused", "npu": "ascend"}
_chosen: dict[str, Attend] = {"cpu": bags.attend}


def deformable_attention(
    value: Tensor, shapes: Shapes, locations: Tensor, weights: Tensor
) -> Tensor:
    """For each query and head, a weighted sum of bilinear samples. Outside a map, values are 0.

    Args:
        value: [B, K, heads, D], the tokens of all levels.
        locations: [B, Q, heads, levels, points, 2] float32 (x, y), as fractions of the map.
        weights: [B, Q, heads, levels, points] float32.

    Returns:
        [B, Q, heads * D], in the dtype of `value`.
    """
    return _chosen.get(value.device.type, plain.attend)(value, shapes, locations, weights)


def choose_form(device: torch.device) -> None:
    """Use the device's fused form from now on, if it loads and agrees with the plain one."""
    if device.type in _chosen:
        return
    try:
        attend = fast_form(device)
        check_against_plain(attend, device)
    except Exception as error:
        logger.warning(f"Deformable attention runs unfused, which is slower: {first_line(error)}")
        attend = plain.attend
    _chosen[device.type] = attend


@contextmanager
def plain_form(kind: str) -> Iterator[None]:
    """Inside the block, this kind of device uses standard operators only."""
    chosen, _chosen[kind] = _chosen[kind], plain.attend
    try:
        yield
    finally:
        _chosen[kind] = chosen


def fast_form(device: torch.device) -> Attend:
    return import_module(f"{__name__}.{FAST_FORMS[device.type]}").attend


def check_against_plain(attend: Attend, device: torch.device) -> None:
    """Raise unless `attend` gives the plain form's values and gradients on a small input."""
    shapes = ((6, 5), (3, 4))
    generator = torch.Generator().manual_seed(0)
    value, locations, weights, grad = (
        (torch.rand(shape, generator=generator) * 1.4 - 0.2).to(device).requires_grad_()
        for shape in ((2, 42, 4, 32), (2, 35, 4, 2, 4, 2), (2, 35, 4, 2, 4), (2, 35, 128))
    )
    results = []
    for form in (attend, plain.attend):
        with torch.enable_grad():
            out = form(value, shapes, locations, weights)
        grads = torch.autograd.grad(out, (value, locations, weights), grad)
        results.append([tensor.detach().cpu() for tensor in (out, *grads)])
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-3)
