"""Every operator's form for NVIDIA GPUs. Without one, Triton's interpreter runs the kernels."""

import os
import subprocess
import sys
from dataclasses import replace
from pkgutil import resolve_name

import pytest
import torch

from sage.ops import rectified, rotary
from sage.ops.fast import OPERATORS

pytest.importorskip("triton")
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


@pytest.mark.parametrize("forms", OPERATORS, ids=lambda forms: forms.name)
def test_it_passes_the_check_at_start_up(forms):
    forms = replace(forms, faster={DEVICE.type: forms.faster["cuda"]}, chosen={})
    forms.choose(DEVICE, torch.bfloat16)
    assert forms.on(DEVICE) is resolve_name(forms.faster[DEVICE.type])


@pytest.mark.parametrize("forms", OPERATORS, ids=lambda forms: forms.name)
def test_it_compiles_whole(forms):
    form = torch.compile(resolve_name(forms.faster["cuda"]), backend="aot_eager", fullgraph=True)
    found, expected = (forms.results(each, DEVICE) for each in (form, forms.plain))
    torch.testing.assert_close(found, expected, atol=3e-3, rtol=3e-3)


def test_each_image_may_have_its_own_rows_of_the_rotary_table():
    forms = replace(rotary.forms, example=(torch.Size([2, 3, 3, 2, 8]), torch.Size([2, 3, 2, 8])))
    fused = resolve_name(forms.faster["cuda"])
    torch.testing.assert_close(forms.results(fused, DEVICE), forms.results(forms.plain, DEVICE))


def test_the_fused_linear_layer_rectifies():
    inputs = [torch.randint(-3, 4, s, device=DEVICE).float() for s in ((2, 5, 8), (16, 8), (16,))]
    found, expected = (
        (out := form(*(t.requires_grad_() for t in inputs)), torch.autograd.grad(out.sum(), inputs))
        for form in (rectified.fused, rectified.plain)
    )
    torch.testing.assert_close(found, expected)


BUILD_FOR_H100 = """
from pkgutil import resolve_name
import torch, triton
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction, mangle_type
from sage.ops.fast import OPERATORS

def build(kernel, *arguments, grid, warmup, num_warps=4, **named):
    given = dict(zip(kernel.arg_names, arguments)) | named
    constant = {p.name for p in kernel.params if p.is_constexpr}
    fixed = {n: value for n, value in given.items() if n in constant or value is None}
    types = {n: "constexpr" if n in fixed else mangle_type(given[n]) for n in kernel.arg_names}
    source = triton.compiler.ASTSource(kernel, types, fixed)
    triton.compile(source, GPUTarget("cuda", 90, 32), {"num_warps": num_warps})
    print("built")

JITFunction.run = build
for forms in OPERATORS:
    forms.results(resolve_name(forms.faster["cuda"]), torch.device("cpu"))
"""


def test_the_kernels_build_for_a_real_gpu(tmp_path):
    """The interpreter accepts code that the compiler does not. Building needs no GPU."""
    env = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", BUILD_FOR_H100], env=env, capture_output=True)
    assert done.returncode == 0 and done.stdout.count(b"built") == 10, done.stderr.decode()
