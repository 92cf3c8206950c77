"""What differs between an Ascend NPU, an NVIDIA GPU and a CPU."""

from sage.device import environment  # first, since it must come before torch
from sage.device.base import Device, Recorder
from sage.device.cpu import STOP_SIGNALS, Cpu
from sage.device.cuda import Cuda
from sage.device.npu import Npu
from sage.errors import SageError

__all__ = [
    "KINDS",
    "STOP_SIGNALS",
    "Cpu",
    "Cuda",
    "Device",
    "Npu",
    "Recorder",
    "environment",
    "find_kind",
    "select_device",
]

KINDS: dict[str, type[Device]] = {"npu": Npu, "cuda": Cuda, "cpu": Cpu}


def find_kind(name: str = "auto") -> type[Device]:
    """The named kind of device; "auto" takes the first present of NPU, CUDA and CPU."""
    if name == "auto":
        name = next(key for key, kind in KINDS.items() if kind.count() or kind.expected())
    if name not in KINDS:
        raise SageError(f"Unknown device '{name}'. Choose from auto, {', '.join(KINDS)}.")
    if not KINDS[name].count():
        raise SageError(
            f"No {name} device is available: {KINDS[name].needs}. "
            "To run on the processor instead, use --device cpu."
        )
    return KINDS[name]


def select_device(name: str = "auto", precision: str = "auto", index: int = 0) -> Device:
    """Set up the `index`th device of a kind for this process."""
    return find_kind(name)(index, precision)
