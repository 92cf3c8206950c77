"""What differs between an Ascend NPU, an NVIDIA GPU and a CPU."""

from sage.device.base import Device, Recorder
from sage.device.cpu import Cpu
from sage.device.cuda import Cuda
from sage.device.npu import Npu
from sage.errors import SageError

__all__ = ["Cpu", "Cuda", "Device", "Npu", "Recorder", "select_device"]

KINDS: dict[str, type[Device]] = {"npu": Npu, "cuda": Cuda, "cpu": Cpu}


def select_device(name: str = "auto", precision: str = "auto", index: int = 0) -> Device:
    """Set up the named kind of device; "auto" takes the first present of NPU, CUDA and CPU."""
    if name == "auto":
        name = next(key for key, kind in KINDS.items() if kind.count())
    if name not in KINDS:
        raise SageError(f"Unknown device '{name}'. Choose from auto, {', '.join(KINDS)}.")
    if not KINDS[name].count():
        raise SageError(
            f"No {name} device is available: {KINDS[name].needs}. "
            "Use --device auto to take what this machine has."
        )
    return KINDS[name](index, precision)
