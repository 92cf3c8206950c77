import cmath
import itertools
import math

import pytest
import torch

from sage.ops import deformable
from sage.ops.deformable import bags, plain

SHAPES = ((5, 7), (3, 2), (1, 1))


def inputs(heads=2, width=8, queries=37, coordinates=4, dtype=torch.float32, device="cpu"):
    value = torch.randn(2, sum(h * w for h, w in SHAPES), heads, width).to(dtype)
    reference = torch.rand((queries, 2) if coordinates == 2 else (2, queries, coordinates))
    plan = 2 * torch.randn(2, queries, 3 * heads * len(SHAPES) * 2)  # many fall outside
    plan[0, 0, :8] = 1e9
    return [tensor.to(device).requires_grad_() for tensor in (value, reference, plan.to(dtype))]


def values_and_gradients(attend, value, reference, plan, scale=1.0):
    out = attend(value, SHAPES, reference, plan)
    grad = scale * torch.linspace(-1, 1, out.numel()).sin().view(out.shape).to(out)
    return [out, *(found / scale for found in torch.autograd.grad(out, (value, plan), grad))]


def place(reference, offset, sides):
    """A sample's (x, y) as fractions of the map, with two points a level."""
    x, y = offset
    if len(reference) == 2:
        return reference[0] + x / sides[1], reference[1] + y / sides[0]
    step = (
        complex(x * reference[2], y * reference[3])
        / 4
        * cmath.exp(1j * math.pi * sum(reference[4:]))
    )
    return reference[0] + step.real, reference[1] + step.imag


@pytest.mark.parametrize("coordinates", [2, 4, 5])
def test_plain_form_is_the_textbook_sum(coordinates):
    value, reference, plan = (t.detach() for t in inputs(queries=3, coordinates=coordinates))
    offsets = plan[..., :24].view(2, 3, 2, 3, 2, 2)
    weights = plan[..., 24:].view(2, 3, 2, 6).softmax(-1).view(2, 3, 2, 3, 2)
    expected = torch.zeros(2, 3, 2, 8)
    for index in itertools.product(*map(range, weights.shape)):
        image, query, head, level, _ = index
        height, width = SHAPES[level]
        start = sum(h * w for h, w in SHAPES[:level])
        own = reference.expand(2, -1, -1)[image, query].tolist()
        x, y = place(own, offsets[index].tolist(), SHAPES[level])
        x, y = x * width - 0.5, y * height - 0.5
        for row in {math.floor(y), math.floor(y) + 1} & set(range(height)):
            for column in {math.floor(x), math.floor(x) + 1} & set(range(width)):
                share = weights[index] * (1 - abs(x - column)) * (1 - abs(y - row))
                expected[image, query, head] += (
                    share * value[image, start + row * width + column, head]
                )
    torch.testing.assert_close(plain.attend(value, SHAPES, reference, plan), expected.flatten(2))


@pytest.mark.parametrize("form", ["bags", "triton"])
@pytest.mark.parametrize(
    ("heads", "width", "coordinates", "dtype", "scale"),
    [
        (2, 32, 2, torch.float32, 1.0),
        (1, 24, 5, torch.float32, 1.0),
        # Gradients far outside the range of float16, in which the kernel sums them.
        (2, 8, 4, torch.bfloat16, 2.0**-40),
        (1, 8, 2, torch.bfloat16, 2.0**30),
    ],
)
def test_fast_forms_match_the_plain_one(form, heads, width, coordinates, dtype, scale):
    attend, device = bags.attend, "cpu"
    if form == "triton":
        attend = pytest.importorskip("sage.ops.deformable.fused").attend
        device = "cuda" if torch.cuda.is_available() else "cpu"
    tensors = inputs(heads, width, 19, coordinates, dtype, device)
    tolerance = 1e-4 if dtype == torch.float32 else 2e-2
    found, expected = (values_and_gradients(f, *tensors, scale) for f in (attend, plain.attend))
    torch.testing.assert_close(found, expected, atol=tolerance, rtol=tolerance)


def test_locations_that_are_not_numbers_read_nothing_out_of_bounds():
    value, reference, plan = inputs()
    assert values_and_gradients(bags.attend, value, reference * math.nan, plan)[1].eq(0).all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_fused_form_that_is_wrong_is_not_used(monkeypatch, caplog, dtype):
    monkeypatch.setattr(deformable.forms, "chosen", {})
    monkeypatch.setattr(bags, "attend", lambda *args: 1.1 * plain.attend(*args))
    deformable.forms.choose(torch.device("cpu"), dtype)
    assert deformable.forms.chosen == {"cpu": plain.attend}
    assert "runs unfused" in caplog.text


def test_the_check_holds_in_whatever_mode_the_first_call_comes(monkeypatch):
    monkeypatch.setattr(deformable.forms, "chosen", {})
    with torch.inference_mode(), torch.autocast("cpu"):
        deformable.forms.choose(torch.device("cpu"))
    assert deformable.forms.chosen == {"cpu": bags.attend}
