"""Axis-aligned boxes. Every function broadcasts over the leading dimensions."""

import torch
from torch import Tensor

_TINY = 1e-12


def cxcywh_to_xyxy(boxes: Tensor) -> Tensor:
    centre, size = boxes.chunk(2, -1)
    return torch.cat([centre - size / 2, centre + size / 2], -1)


def xyxy_to_cxcywh(boxes: Tensor) -> Tensor:
    low, high = boxes.chunk(2, -1)
    return torch.cat([(low + high) / 2, high - low], -1)


def iou_and_giou(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """The IoU and the generalised IoU of [..., 4] cxcywh boxes."""
    a_low, a_high = cxcywh_to_xyxy(a).chunk(2, -1)
    b_low, b_high = cxcywh_to_xyxy(b).chunk(2, -1)
    overlap = _area((torch.minimum(a_high, b_high) - torch.maximum(a_low, b_low)).clamp(min=0))
    hull = _area(torch.maximum(a_high, b_high) - torch.minimum(a_low, b_low))
    union = _area(a[..., 2:]) + _area(b[..., 2:]) - overlap
    iou = overlap / union.clamp(min=_TINY)
    return iou, iou - (hull - union) / hull.clamp(min=_TINY)


def mask_boxes(inside: Tensor) -> tuple[Tensor, Tensor]:
    """The cxcywh box, in fractions of the map, around the true cells of [..., H, W] masks.

    Also returns whether there is any such cell; where not, the box means nothing.
    """
    columns, rows = inside.any(-2), inside.any(-1)
    (left, right), (top, bottom) = _span(columns), _span(rows)
    return xyxy_to_cxcywh(torch.stack([left, top, right, bottom], -1)), rows.any(-1)


def _span(occupied: Tensor) -> tuple[Tensor, Tensor]:
    cells = occupied.shape[-1]
    start = torch.arange(cells, device=occupied.device) / cells
    return torch.where(occupied, start, 1).amin(-1), (occupied * (start + 1 / cells)).amax(-1)


def _area(size: Tensor) -> Tensor:
    # Not `prod`: its backward pass reads the device to look for zeros.
    return size[..., 0] * size[..., 1]
