"""The interface that the rest of SAGE has to a device."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, ClassVar, Protocol, TypeVar

import numpy as np
import torch
from torch import Tensor

from sage.errors import SageError

T = TypeVar("T")


class Recorder(Protocol):
    """Records the kernels that a function launches, to launch them again without Python."""

    def warm_up(self, work: Callable[[], object]) -> None:
        """Run `work` for real, so that no first-call set-up ends up in a recording."""

    def record(self, work: Callable[[], T]) -> tuple[T, Callable[[], None]]:
        """Return the tensors that `work` returns, and a function that refills them."""

    def release(self) -> None:
        """Give back the memory of the recordings, all of which the caller has dropped."""


class Device(ABC):
    """One device. The defaults here suit an accelerator that has a `torch.<kind>` module."""

    kind: ClassVar[str]
    needs: ClassVar[str] = ""
    """What to check when there is no such device."""
    collectives: ClassVar[str]
    """The `torch.distributed` back end."""
    asynchronous: ClassVar[bool] = True
    """Whether work is queued, so that the host is free to load data meanwhile."""
    optimizer_skips: ClassVar[bool] = True
    """Whether fused optimisers honour `found_inf` and `grad_scale`."""
    compile_after: ClassVar[int | None] = None
    """How many steps it takes to repay compilation; None if it is never chosen unasked."""

    def __init__(self, index: int = 0, precision: str = "auto") -> None:
        self.torch = self.activate(index)
        if precision == "bf16" and self.asynchronous and not self.has_bf16():
            raise SageError(f"{self.name} has no bfloat16. Set runtime.precision=fp32.")
        mixed = precision == "bf16" or (precision == "auto" and self.has_bf16())
        self.dtype = torch.bfloat16 if mixed else torch.float32

    @staticmethod
    @abstractmethod
    def count() -> int:
        """How many devices of this kind the machine has."""

    @staticmethod
    def expected() -> bool:
        """Whether the machine is set up for this kind, so that finding none is an error."""
        return False

    @classmethod
    def most_processes(cls) -> int:
        return cls.count()

    @abstractmethod
    def has_bf16(self) -> bool:
        """Whether the hardware computes in bfloat16."""

    @property
    def module(self) -> Any:
        return getattr(torch, self.kind)

    @property
    def name(self) -> str:
        return self.module.get_device_name(self.torch.index)

    def __str__(self) -> str:
        return f"{self.name} ({self.kind}, {str(self.dtype).removeprefix('torch.')})"

    def activate(self, index: int) -> torch.device:
        self.module.set_device(index)
        return torch.device(self.kind, index)

    def autocast(self) -> AbstractContextManager:
        # A cached cast would outlive the weights it was made from when a graph is replayed.
        return torch.autocast(
            self.kind, torch.bfloat16, enabled=self.dtype != torch.float32, cache_enabled=False
        )

    def computing(self) -> AbstractContextManager:
        """Around a forward or backward pass."""
        return nullcontext()

    def read(self, tensor: Tensor) -> np.ndarray:
        """Wait for a tensor and bring it to the host."""
        return tensor.detach().cpu().numpy()

    def read_later(self, tensor: Tensor) -> Callable[[], np.ndarray]:
        """Queue a copy to the host. The returned function waits for that copy alone."""
        copy = tensor.detach().to("cpu", non_blocking=True)
        copied = self.module.Event()
        copied.record()

        def collect() -> np.ndarray:
            copied.synchronize()
            return copy.numpy()

        return collect

    def beside(self) -> AbstractContextManager:
        """For work on the results of what is queued now, that need not wait for what follows.

        It must end by reading the device, since its inputs may be freed right after.
        """
        return nullcontext()

    def synchronize(self) -> None:
        self.module.synchronize()

    def memory_gib(self) -> float:
        return self.module.mem_get_info()[1] / 2**30

    def peak_memory_gib(self) -> float:
        # Reserved, not allocated: a replayed graph works in memory that counts as free.
        return self.module.max_memory_reserved() / 2**30

    def peak_memories(self) -> dict[str, float]:
        return {"peak_memory_gib": self.peak_memory_gib()}

    @contextmanager
    def profiling(self, trace: Path) -> Iterator[None]:
        """Write what the host and the device do inside the block, as a Chrome trace."""
        self.synchronize()  # or the trace would begin with the end of earlier work
        with self.profiler() as profiler:
            yield
            self.synchronize()
        profiler.export_chrome_trace(str(trace))

    def profiler(self) -> Any:
        return torch.profiler.profile()

    def recorder(self) -> Recorder | None:
        """A graph recorder, on the devices that have one."""
        return None
