"""Multi-scale deformable attention, in the fastest form that each device has."""

from torch import Size, Tensor

from sage.ops.deformable import bags, plain
from sage.ops.forms import Forms
from sage.ops.grids import Shapes

_MODULES = {"cpu": "bags", "cuda": "fused", "npu": "ascend"}

forms = Forms(
    "Deformable attention",
    plain.attend,
    {kind: f"{__name__}.{module}:attend" for kind, module in _MODULES.items()},
    (Size([2, 42, 4, 32]), ((6, 5), (3, 4)), Size([2, 35, 4, 2, 4, 2]), Size([2, 35, 4, 2, 4])),
    chosen={"cpu": bags.attend},
)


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
    return forms.on(value.device)(value, shapes, locations, weights)
