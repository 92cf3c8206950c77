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
    (Size([2, 42, 2, 32]), ((6, 5), (3, 4)), Size([2, 11, 4]), Size([2, 11, 48])),
    chosen={"cpu": bags.attend},
)


def deformable_attention(value: Tensor, shapes: Shapes, reference: Tensor, plan: Tensor) -> Tensor:
    """For each query and head, a weighted sum of bilinear samples. Outside a map, values are 0.

    Args:
        value: [B, K, heads, D], the tokens of all levels.
        reference: [Q, n] or [B, Q, n] points (n = 2), cxcywh boxes (4) or rotated boxes (5), in
            fractions of the map. It gets no gradient.
        plan: [B, Q, 3 * heads * levels * points]: each sample's (x, y) offset, and then each one's
            logit. An offset of 1 is a cell from a point, and `points` reach a box's edge.

    Returns:
        [B, Q, heads * D], in the dtype of `value`.
    """
    return forms.on(value.device)(value, shapes, reference, plan)
