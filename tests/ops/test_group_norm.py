import pytest
import torch
import torch.nn.functional as F

from sage.ops import group_norm

fused = pytest.importorskip("sage.ops.group_norm.fused")
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def reference(maps, weight, bias, groups, rectify):
    normed = F.group_norm(maps.double().movedim(3, 1), groups, weight.double(), bias.double())
    return (normed.relu() if rectify else normed).movedim(1, 3).to(maps.dtype)


def inputs(shape, dtype=torch.float32):
    maps = (3 * torch.randn(shape) + 2).to(dtype)
    return [t.to(DEVICE).requires_grad_() for t in (maps, *torch.randn(2, shape[-1]))]


def values_and_gradients(form, tensors, *options):
    out = form(*tensors, *options)
    grad = torch.arange(out.numel()).sin().view(out.shape).to(out)
    return [out, *torch.autograd.grad(out, tensors, grad)]


@pytest.mark.parametrize("form", [group_norm.plain, fused.normalise])
@pytest.mark.parametrize(
    ("shape", "groups", "rectify", "dtype"),
    [
        ((2, 19, 9, 72), 6, True, torch.float32),
        ((1, 1, 1, 8), 2, False, torch.float32),
        ((2, 5, 3, 16), 4, False, torch.bfloat16),
    ],
)
def test_each_form_matches_double_precision(form, shape, groups, rectify, dtype):
    tensors, tolerance = inputs(shape, dtype), 1e-3 if dtype == torch.float32 else 3e-2
    found, expected = (values_and_gradients(f, tensors, groups, rectify) for f in (form, reference))
    torch.testing.assert_close(found, expected, atol=tolerance, rtol=tolerance)


def test_a_flat_map_gives_the_bias_and_a_broken_one_stays_broken():
    maps, weight, bias = inputs((2, 4, 4, 8))
    maps = torch.stack([torch.full_like(maps[0], 1.7), maps[1] * torch.nan])
    flat, broken = fused.normalise(maps, weight, bias, 2, True)
    torch.testing.assert_close(flat, bias.relu().expand_as(flat), atol=1e-3, rtol=0)
    assert broken.isnan().all()
