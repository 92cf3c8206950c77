"""The host's own processor."""

import ctypes
import platform
import resource
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import psutil
import torch
from torch import Tensor

from sage.cores import usable_cores
from sage.device.base import Device

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from glibc's malloc.h
_HAS_AMX = torch.cpu._is_amx_tile_supported()  # asked once, since it cannot be compiled

STOP_SIGNALS = (signal.SIGTERM, signal.SIGUSR1, signal.SIGINT)
"""What schedulers send before they end a job, and Ctrl-C."""


def plain_attention_is_faster(tokens: Tensor) -> bool:
    """Whether two matrix products beat the fused kernel on these [B, N, C] tokens.

    Without AMX that kernel cannot use a CPU's bfloat16 units, and takes 2.7 times as long. Past a
    thousand tokens its small memory matters more.
    """
    mixed = tokens.is_cpu and torch.is_autocast_enabled("cpu")
    return mixed and tokens.shape[1] <= 1100 and not _HAS_AMX


class Cpu(Device):
    kind = "cpu"
    collectives = "gloo"
    asynchronous = False

    @staticmethod
    def count() -> int:
        return 1

    @classmethod
    def most_processes(cls) -> int:
        return 2 * usable_cores()

    @property
    def name(self) -> str:
        return f"{platform.machine()} CPU, {torch.get_num_threads()} threads"

    def activate(self, index: int) -> torch.device:
        if platform.libc_ver()[0] == "glibc":
            # glibc hands large blocks back to the kernel, so every step would fault its
            # activations in again, page by page.
            libc = ctypes.CDLL(None)
            libc.mallopt(_M_MMAP_MAX, 0)
            libc.mallopt(_M_TRIM_THRESHOLD, -1)
        with self.computing():  # torch's threads keep the mode that they are started in
            torch.ones(1 << 20).sum()
        return torch.device("cpu")

    @contextmanager
    def computing(self) -> Iterator[None]:
        """Confident sigmoids give denormal gradients, on which a processor is many times slower."""
        torch.set_flush_denormal(True)
        try:
            yield
        finally:
            torch.set_flush_denormal(False)

    def has_bf16(self) -> bool:
        return torch.cpu._is_avx512_bf16_supported()

    def read_later(self, tensor: Tensor) -> Callable[[], np.ndarray]:
        return tensor.detach().clone().numpy

    def profiler(self) -> torch.profiler.profile:
        return torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU])

    def memory_gib(self) -> float:
        return psutil.virtual_memory().total / 2**30

    def peak_memory_gib(self) -> float:
        unit = 1 if sys.platform == "darwin" else 1024
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 2**30
