"""What differs between upright boxes, [..., 4] cxcywh, and rotated ones, which add an angle."""

import math

import torch
from torch import Tensor

from sage.models.heads.query.positions import sine
from sage.ops import rotated
from sage.ops.boxes import iou_and_giou


def is_rotated(boxes: Tensor) -> bool:
    return boxes.shape[-1] == 5


def move(boxes: Tensor, change: Tensor) -> Tensor:
    """Centres and sides move in logit space, which keeps them on the canvas. Angles wrap."""
    moved = (boxes[..., :4].logit(1e-4) + change[..., :4]).sigmoid()
    if not is_rotated(change):
        return moved
    angle = boxes[..., 4:] if is_rotated(boxes) else 0.5  # an anchor has none
    return torch.cat([moved, (angle + change[..., 4:].float()) % 1], -1)


def encode(boxes: Tensor, width: int) -> Tensor:
    """`width` numbers a coordinate. An angle counts as two, so that 0 and 1 look alike."""
    if is_rotated(boxes):
        angle = 2 * math.pi * boxes[..., 4:]
        boxes = torch.cat([boxes[..., :4], (1 + angle.cos()) / 2, (1 + angle.sin()) / 2], -1)
    return sine(boxes, width)


def jitter(boxes: Tensor, amounts: Tensor, strength: float) -> Tensor:
    """`amounts`, from -1 to 1, have the boxes' shape. At full `strength` a box shifts by up to
    half a side and is resized by up to a side.

    An angle is drawn anew: given the true one, the decoder would learn to leave angles alone.
    """
    sides = boxes[..., 2:4]
    change = strength * amounts[..., :4] * torch.cat([sides / 2, sides], -1)
    return torch.cat([(boxes[..., :4] + change).clamp(0, 1), (amounts[..., 4:] + 1) / 2], -1)


def differences(guess: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
    """The L1 distance, and the overlap loss: 1 - GIoU or, for rotated boxes, KLD."""
    if is_rotated(guess):
        return rotated.rotated_l1(guess, truth), rotated.kld_loss(guess, truth)
    return (guess - truth).abs().sum(-1), 1 - iou_and_giou(guess, truth)[1]


def iou(guess: Tensor, truth: Tensor) -> Tensor:
    return rotated.rotated_iou(guess, truth) if is_rotated(guess) else iou_and_giou(guess, truth)[0]
