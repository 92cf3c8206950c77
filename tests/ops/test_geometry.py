import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import box_iou, generalized_box_iou, masks_to_boxes

from sage.ops import resize
from sage.ops.assignment import UNMATCHED, assign
from sage.ops.boxes import cxcywh_to_xyxy, iou_and_giou, mask_boxes
from sage.ops.grids import picture_cells

sides = st.tuples(st.integers(2, 24), st.integers(2, 24))


@given(sides, sides)
@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_resizing_matches_interpolate(mode, old, new):
    maps = torch.randn(2, 3, *old)
    expected = F.interpolate(maps, new, mode=mode, antialias=mode == "bicubic")
    found = getattr(resize, mode)(maps.permute(0, 2, 3, 1), new)
    torch.testing.assert_close(found.permute(0, 3, 1, 2), expected, atol=1e-4, rtol=0)


def test_overlaps_match_torchvision():
    a, b = torch.rand(9, 4), torch.rand(7, 4)
    iou, giou = iou_and_giou(a[:, None], b)
    corners = cxcywh_to_xyxy(a), cxcywh_to_xyxy(b)
    torch.testing.assert_close((iou, giou), (box_iou(*corners), generalized_box_iou(*corners)))


def test_boxes_around_masks_match_torchvision():
    logits = torch.randn(6, 8, 10) - 1.7
    logits[0] = -1
    boxes, found = mask_boxes(logits > 0)
    assert found.tolist() == (logits > 0).flatten(1).any(1).tolist()
    expected = masks_to_boxes(logits[found] > 0) + torch.tensor([0, 0, 1, 1])
    torch.testing.assert_close(
        cxcywh_to_xyxy(boxes[found]) * torch.tensor([10, 8, 10, 8]), expected
    )


@given(st.integers(1, 1344), st.sampled_from([4, 8, 16, 32]))
def test_picture_cells_cover_the_picture_exactly(pixels, stride):
    cells = picture_cells(torch.tensor([[pixels / 1344, 1.0]]), (1, 1344 // stride))
    assert cells.sum() == -(-pixels // stride)


def test_assignment_is_the_cheapest_permutation():
    costs = np.random.default_rng(0).random((2, 3, 4, 5), np.float32)
    matches = assign(costs, np.array([3, 0]))
    for output in range(3):
        rows = costs[0, output, :3]
        best = min(itertools.permutations(range(5), 3), key=lambda p: rows[range(3), p].sum())
        assert matches[0, output].tolist() == [*best, UNMATCHED]
    assert (matches[1] == UNMATCHED).all()


def test_assignment_survives_nan_and_more_objects_than_queries():
    matches = assign(np.full((1, 1, 4, 2), np.nan, np.float32), np.array([4]))
    assert sorted(matches.ravel()) == [UNMATCHED, UNMATCHED, 0, 1]
