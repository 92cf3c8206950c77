"""No recipe asks an NPU for anything that it would refuse or hand to the CPU."""

import sys
from importlib import import_module

import pytest
import torch
import torch.nn.functional as F

from sage.device import Npu, select_device
from sage.engine.cluster.group import Group
from sage.engine.fast_step import FastStep
from sage.engine.recipe import bundled_recipes
from sage.engine.runner import make_stream
from sage.inference.predictor import Predictor
from sage.models.layers import LayerNorm
from sage.models.model import Model
from sage.ops import deformable
from sage.tasks import get_task
from tests.ascend.audit import auditing
from tests.ascend.wheels import find_wheels
from tests.helpers import tiny_recipe


@pytest.fixture(scope="module")
def native():
    wheels = find_wheels("torch_npu") or pytest.skip("no torch_npu wheel is in SAGE_ASCEND_WHEELS")
    return {wheel.version: wheel.native_operators for wheel in wheels}


def train_and_predict(name, folder):
    recipe = tiny_recipe({"train.ema": 0.9}, name)
    task, device = get_task(recipe.task), select_device("npu", "bf16")
    task.generate(folder, 2, 1, recipe.image.size)
    dataset = task.read(folder)
    torch.manual_seed(0)
    model = Model(recipe.spec(dataset.classes))
    step = FastStep(model, recipe, device, Group(), recipe.train.steps)
    report = step(make_stream(recipe, dataset, Group())[0], 1)()
    assert not report.skipped
    assert list(Predictor(model, device, workers=0).predict(dataset.splits["val"]))


def audit_recipe(native, name, folder, fused):
    mx_driving = import_module("mx_driving")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(deformable.forms, "chosen", {})
        if not fused:
            patch.setitem(sys.modules, "mx_driving", None)
            patch.delitem(sys.modules, "sage.ops.deformable.ascend", raising=False)
        deformable.forms.choose(torch.device("npu", 0))
        mx_driving.calls = 0
        with auditing(native) as audit:
            train_and_predict(name, folder)
    # The audit must have seen what it claims to have checked.
    recipe = tiny_recipe(name=name)
    backbone = recipe.model.backbone["type"]
    assert backbone != "sage" or bool(mx_driving.calls) == fused
    assert backbone == "swin" or "scaled_dot_product_attention" in audit.seen
    update = {"AdamW": "_fused_adamw_", "Adam": "_fused_adam_", "SGD": "add_"}[
        recipe.optimizer.type
    ]
    assert {"native_layer_norm_backward", update} <= audit.seen
    return sorted(audit.faults)


@pytest.mark.parametrize("fused", [False, True], ids=["plain", "mx-driving"])
@pytest.mark.parametrize("name", bundled_recipes())
def test_a_recipe_stays_on_the_device(native, on_npu, tmp_path, name, fused):
    faults = on_npu(audit_recipe, native, name, tmp_path, fused)
    assert not faults, "\n".join(faults)


def audit_spoilt_recipe(native, folder):
    with pytest.MonkeyPatch.context() as patch:
        norm = LayerNorm.forward
        patch.setattr(LayerNorm, "forward", lambda self, x: norm(self, x).copysign(x))
        patch.setattr(Npu, "optimizer_skips", True)
        return audit_recipe(native, "detect", folder, fused=True)


def test_faults_planted_in_a_recipe_are_found(native, on_npu, tmp_path):
    faults = "\n".join(on_npu(audit_spoilt_recipe, native, tmp_path))
    assert "aten::copysign.out falls back to the CPU" in faults and "at sage/models/" in faults
    assert "ignores found_inf and grad_scale, at sage/engine/updater.py" in faults


attend = F.scaled_dot_product_attention
PLANTED = {
    "hypot.out falls back": lambda x: x.hypot(x),
    "grid_sampler_2d has no bf": lambda x: torch.grid_sampler(x, x[..., :2], 0, 0, False),
    "sort has no bf": lambda x: x.sort(),
    "cumsum has no bf": lambda x: x.cumsum(0),
    "nonzero has no bf": lambda x: x.nonzero(),
    "reflection_pad2d has no bf": lambda x: F.pad(x, (1, 1, 1, 1), "reflect"),
    "sorts integers": lambda x: x.long().argsort(),
    "_aa has a CPU branch": lambda x: F.interpolate(x.float(), 2, mode="bilinear", antialias=True),
    "exact2d has a CPU branch": lambda x: F.interpolate(x, 2, mode="nearest-exact"),
    "not a scale factor": lambda x: F.interpolate(x, scale_factor=2),
    "runs on the CPU": lambda x: x.float().scatter_reduce(0, x.long(), x.float(), "amax"),
    "has no sorted=False": lambda x: x.topk(2, sorted=False),
    "four dimensions": lambda x: attend(x[0], x[0], x[0]),
    "bool mask": lambda x: attend(x, x, x, x),
    "width 260": lambda x: attend(*[x.repeat(1, 1, 1, 65)] * 3),
}


def audit_planted(native, fault):
    x = torch.zeros(2, 2, 4, 4, dtype=torch.bfloat16, device="npu")
    with auditing(native) as audit:
        PLANTED[fault](x)
    return "\n".join(audit.faults)


@pytest.mark.parametrize("fault", PLANTED)
def test_a_planted_operator_is_found(native, on_npu, fault):
    assert fault in on_npu(audit_planted, native, fault)


def widen():
    torch.zeros(2, device="npu").double()


def test_float64_is_refused(on_npu):
    with pytest.raises(TypeError, match="no float64"):
        on_npu(widen)


def attend_with(heads, width, points):
    """Returns whether the fused operator was used."""
    mx_driving, device = import_module("mx_driving"), torch.device("npu", 0)
    ascend = import_module("sage.ops.deformable.ascend")
    value = torch.rand(1, 4, heads, width, dtype=torch.bfloat16, device=device)
    locations = torch.rand(1, 3, heads, 1, points, 2, device=device)
    mx_driving.calls = 0
    ascend.sample(value, ((2, 2),), locations, locations[..., 0])
    return bool(mx_driving.calls)


def test_mx_driving_is_used_up_to_its_limits_and_no_further(on_npu):
    assert on_npu(attend_with, 8, 256, 64)
    for beyond in ((9, 256, 64), (8, 264, 64), (8, 12, 64), (8, 256, 65)):
        assert not on_npu(attend_with, *beyond)
