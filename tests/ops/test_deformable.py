import itertools
import math
import os
import subprocess
import sys

import pytest
import torch

from sage.ops import deformable
from sage.ops.deformable import bags, plain

SHAPES = ((5, 7), (3, 2), (1, 1))


def inputs(heads=2, width=8, queries=37, dtype=torch.float32, device="cpu"):
    value = torch.randn(2, sum(h * w for h, w in SHAPES), heads, width).to(dtype)
    locations = torch.rand(2, queries, heads, len(SHAPES), 2, 2) * 2 - 0.5  # many fall outside
    locations[0, 0] = 1e9
    weights = torch.rand(locations.shape[:-1])
    return [tensor.to(device).requires_grad_() for tensor in (value, locations, weights)]


def values_and_gradients(attend, value, locations, weights):
    out = attend(value, SHAPES, locations, weights)
    grad = torch.linspace(-1, 1, out.numel()).sin().view(out.shape).to(out)
    return [out, *torch.autograd.grad(out, (value, locations, weights), grad)]


def test_plain_form_is_the_textbook_sum():
    value, locations, weights = (t.detach() for t in inputs(queries=3))
    expected = torch.zeros(2, 3, 2, 8)
    for index in itertools.product(*map(range, weights.shape)):
        image, query, head, level, _ = index
        height, width = SHAPES[level]
        start = sum(h * w for h, w in SHAPES[:level])
        x, y = (locations[index] * torch.tensor([width, height]) - 0.5).tolist()
        for row in {math.floor(y), math.floor(y) + 1} & set(range(height)):
            for column in {math.floor(x), math.floor(x) + 1} & set(range(width)):
                share = weights[index] * (1 - abs(x - column)) * (1 - abs(y - row))
                expected[image, query, head] += (
                    share * value[image, start + row * width + column, head]
                )
    found = plain.attend(value, SHAPES, locations, weights)
    torch.testing.assert_close(found, expected.flatten(2))


@pytest.mark.parametrize("form", ["bags", "triton"])
@pytest.mark.parametrize(
    ("heads", "width", "dtype"),
    [(2, 32, torch.float32), (1, 24, torch.float32), (2, 8, torch.bfloat16)],
)
def test_fast_forms_match_the_plain_one(form, heads, width, dtype):
    attend, device = bags.attend, "cpu"
    if form == "triton":
        attend = pytest.importorskip("sage.ops.deformable.fused").attend
        device = "cuda" if torch.cuda.is_available() else "cpu"
    tensors = inputs(heads, width, dtype=dtype, device=device)
    tolerance = 1e-4 if dtype == torch.float32 else 2e-2
    torch.testing.assert_close(
        values_and_gradients(attend, *tensors),
        values_and_gradients(plain.attend, *tensors),
        atol=tolerance,
        rtol=tolerance,
    )


def test_locations_that_are_not_numbers_read_nothing_out_of_bounds():
    value, locations, weights = inputs()
    broken = torch.full_like(locations, math.nan).requires_grad_()
    assert values_and_gradients(bags.attend, value, broken, weights)[1].eq(0).all()


def test_triton_op_works_under_compilation():
    fused = pytest.importorskip("sage.ops.deformable.fused")
    tensors = inputs(queries=4, device="cuda" if torch.cuda.is_available() else "cpu")
    compiled = torch.compile(fused.attend, backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(
        values_and_gradients(compiled, *tensors), values_and_gradients(fused.attend, *tensors)
    )


BUILD_FOR_H100 = """
import triton
from triton.backends.compiler import GPUTarget
from sage.ops.deformable.fused import _kernel, kernel_constants

for backward in (False, True):
    constants = kernel_constants(4, 96, 3, 4) | {"BACKWARD": backward}
    types = dict.fromkeys(_kernel.arg_names, "*fp32") | dict.fromkeys(constants, "constexpr")
    types.update(value="*bf16", out="*bf16", levels="*i32", keys="i32", queries="i32")
    source = triton.compiler.ASTSource(_kernel, types, constants)
    ptx = triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm["ptx"]
    print("atomics" if "atom." in ptx or "red." in ptx else "none")
"""


def test_triton_kernel_builds_for_a_real_gpu(tmp_path):
    """The interpreter accepts code that the compiler does not. Building needs no GPU."""
    pytest.importorskip("triton")
    env = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", BUILD_FOR_H100], env=env, capture_output=True)
    assert done.stdout.split() == [b"none", b"atomics"], done.stderr.decode()


def test_a_fused_form_that_is_wrong_is_not_used(monkeypatch, caplog):
    monkeypatch.setattr(deformable.forms, "chosen", {})
    monkeypatch.setattr(bags, "attend", lambda *args: 2 * plain.attend(*args))
    deformable.forms.choose(torch.device("cpu"))
    assert deformable.forms.chosen == {"cpu": plain.attend}
    assert "runs unfused" in caplog.text
