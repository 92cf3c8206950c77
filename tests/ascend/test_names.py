"""Every torch-npu and mx-driving name that SAGE uses is in the real wheels."""

import re
from pathlib import Path

import pytest
import torch

import sage
from sage.device import Npu
from sage.device.environment import ASCEND
from tests.ascend.definitions import defines
from tests.ascend.uses import PACKAGES, names_used
from tests.ascend.wheels import find_wheels

SOURCES = [
    source
    for path in sorted(Path(sage.__file__).parent.rglob("*.py"))
    if re.search(r"npu\b|mx_driving|\.module\b", source := path.read_text())
]


def wheels_of(package):
    return find_wheels(package) or pytest.skip(f"no {package} wheel is in SAGE_ASCEND_WHEELS")


def missing_names(wheel, sources):
    names = [name for name in names_used(sources) if name.startswith(wheel.package)]
    return sorted(name for name in names if not defines(wheel, name))


def unknown_variables(wheel, names):
    """HCCL's variables are CANN's, which has no wheel. One variable is torch's own."""
    torch_source = Path(torch.__file__).read_text()
    ours = [n for n in names if not n.startswith("HCCL_") and f'"{n}"' not in torch_source]
    return [name for name in ours if not wheel.has_string(name)]


@pytest.mark.parametrize("package", PACKAGES)
def test_every_name_is_in_the_wheels(package):
    for wheel in wheels_of(package):
        assert not missing_names(wheel, SOURCES), wheel.version


def test_the_environment_variables_and_the_collectives_are_in_the_wheels():
    for wheel in wheels_of("torch_npu"):
        assert not unknown_variables(wheel, ASCEND), wheel.version
        assert wheel.has_string(Npu.collectives), wheel.version


@pytest.mark.parametrize(
    ("package", "right", "wrong"),
    [
        ("torch_npu", "max_memory_reserved", "peak_memory_reserved"),
        ("torch_npu", "device_count", "count_devices"),
        ("torch_npu", "jit_compile=", "compile_jit="),
        ("torch_npu", "activities=", "kinds="),
        ("torch_npu", "allow_internal_format", "allow_inner_format"),
        ("torch_npu", "copied.record", "copied.remember"),
        ("torch_npu", "export_chrome_trace", "export_trace"),
        ("torch_npu", "kinds.NPU", "kinds.ASCEND_NPU"),
        ("mx_driving", "multi_scale_deformable_attn", "multi_scale_deformable_attention"),
    ],
)
def test_a_planted_wrong_name_is_found(package, right, wrong):
    sources = [source.replace(right, wrong) for source in SOURCES]
    for wheel in wheels_of(package):
        (name,) = missing_names(wheel, sources)
        assert name.endswith(wrong.rpartition(".")[2])


def test_a_planted_wrong_variable_is_found():
    for wheel in wheels_of("torch_npu"):
        assert unknown_variables(wheel, [*ASCEND, "TASK_QUEUE"]) == ["TASK_QUEUE"]
