import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from shapely import affinity, box
from torch.distributions import MultivariateNormal, kl_divergence

from sage.ops.rotated import corners, kld_loss, rotated_iou, rotated_l1

# Round values often give shared edges, equal boxes, squares and angles at the wrap-around.
places = st.sampled_from([0, 0.5, 1]) | st.floats(0, 1)
sides = st.sampled_from([0.5, 1, 2]) | st.floats(0.01, 2)
angles = st.sampled_from([0, 1e-7, 0.25, 0.5, 1 - 1e-7, 1]) | st.floats(-1, 2)
boxes = st.tuples(places, places, sides, sides, angles)


def polygon(x, y, width, height, angle):
    upright = box(x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    return affinity.rotate(upright, 180 * angle, origin=(x, y))


@settings(max_examples=300)
@given(boxes, boxes)
def test_rotated_iou_agrees_with_shapely(a, b):
    first, second = polygon(*a), polygon(*b)
    overlap = first.intersection(second, grid_size=1e-10).area
    expected = overlap / (first.area + second.area - overlap)
    assert rotated_iou(torch.tensor(a), torch.tensor(b)) == pytest.approx(expected, abs=1e-4)
    assert corners(torch.tensor(a)).tolist()[1] == pytest.approx(first.exterior.coords[0], abs=1e-5)


@given(boxes)
def test_every_way_of_writing_a_box_is_the_same_box(values):
    x, y, width, height, angle = values
    others = torch.tensor([[x, y, width, height, angle + 1], [x, y, height, width, angle - 0.5]])
    one = others[int(height > width)]
    assert rotated_iou(torch.tensor(values), others).min() > 0.999
    assert rotated_l1(one, others).max() < 1e-5 and kld_loss(one, others).max() < 1e-3


def test_angles_are_close_across_the_wrap_around():
    a, b = torch.tensor([[0.5, 0.5, 0.4, 0.1, 0.99], [0.5, 0.5, 0.4, 0.1, 0.01]])
    assert rotated_l1(a, b) == pytest.approx(0.02, abs=1e-6)


def test_kld_agrees_with_torchs_gaussians():
    def gaussian(values):
        x, y, width, height, angle = values.tolist()
        cos, sin = math.cos(math.pi * angle), math.sin(math.pi * angle)
        axes = torch.tensor([[cos, -sin], [sin, cos]]) * torch.tensor([width, height]) / 2
        return MultivariateNormal(torch.tensor([x, y]), axes @ axes.T)

    for guess, truth in torch.rand(10, 2, 5) + 0.1:
        divergence = kl_divergence(gaussian(truth), gaussian(guess))
        assert kld_loss(guess, truth) == pytest.approx(
            1 - 1 / (1 + math.log1p(divergence)), abs=1e-4
        )
