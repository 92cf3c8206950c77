import sys

import pytest

from sage import device
from sage.errors import SageError


@pytest.mark.parametrize(
    ("present", "chosen"), [("npu cuda", "npu"), ("cuda", "cuda"), ("", "cpu")]
)
def test_auto_prefers_npu_then_cuda(monkeypatch, present, chosen):
    for name in ("npu", "cuda"):
        monkeypatch.setattr(device.KINDS[name], "count", lambda name=name: int(name in present))
        monkeypatch.setattr(device.KINDS[name], "__init__", lambda *args: None)
    assert device.select_device().kind == chosen


def test_a_broken_npu_install_is_an_error_not_a_cpu_run(monkeypatch, tmp_path):
    (tmp_path / "torch_npu.py").write_text("raise ImportError('libhccl.so: not found')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "torch_npu", raising=False)
    with pytest.raises(SageError, match="libhccl"):
        device.select_device()
