"""NVIDIA GPUs, and their graph capture."""

import gc
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import TypeVar

import numpy as np
import torch

from sage.device.base import Device, Recorder

T = TypeVar("T")


class Cuda(Device):
    kind = "cuda"
    collectives = "nccl"
    needs = "it needs an NVIDIA driver and a CUDA build of torch"
    # Compiling takes about two minutes from a cold cache and saves about 40 ms a step.
    compile_after = 3000

    @staticmethod
    def count() -> int:
        return torch.cuda.device_count() if torch.cuda.is_available() else 0

    def activate(self, index: int) -> torch.device:
        torch.set_float32_matmul_precision("high")
        self.side_stream = torch.cuda.Stream(index, priority=-1)  # the host waits for its kernels
        return super().activate(index)

    def has_bf16(self) -> bool:
        return torch.cuda.is_bf16_supported(including_emulation=False)

    def read(self, tensor: torch.Tensor) -> np.ndarray:
        return self.read_later(tensor)()  # through pinned memory, which is several times as fast

    def beside(self) -> AbstractContextManager:
        queued = torch.cuda.current_stream().record_event()

        @contextmanager
        def on_side_stream() -> Iterator[None]:
            self.side_stream.wait_event(queued)
            with torch.cuda.stream(self.side_stream):
                yield

        return on_side_stream()

    def peak_memories(self) -> dict[str, float]:
        tensors = torch.cuda.max_memory_allocated() / 2**30  # without the allocator's slack
        return super().peak_memories() | {"peak_tensors_gib": tensors}

    def recorder(self) -> Recorder:
        return CudaRecorder()


class CudaRecorder:
    """Records CUDA graphs on one stream and one memory pool.

    Autograd runs each backward kernel on the stream of its forward kernel, so a forward pass and
    its backward pass can be separate graphs only if both are recorded on the same stream.
    """

    def __init__(self) -> None:
        self.stream = torch.cuda.Stream()
        self.pool = torch.cuda.graph_pool_handle()

    def warm_up(self, work: Callable[[], object]) -> None:
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            work()
        torch.cuda.current_stream().wait_stream(self.stream)

    def record(self, work: Callable[[], T]) -> tuple[T, Callable[[], None]]:
        graph = torch.cuda.CUDAGraph()
        try:
            # The outer context restores the current stream even when a failed capture does not.
            # "thread_local" lets the loader's pinning thread go on allocating meanwhile.
            with (
                torch.cuda.stream(self.stream),
                torch.cuda.graph(graph, self.pool, self.stream, capture_error_mode="thread_local"),
            ):
                result = work()
        except Exception:
            # Up to torch 2.11 at least, a spoiled capture leaves the allocator serving its pool.
            with suppress(AttributeError, RuntimeError):
                torch._C._cuda_endAllocateToPool(self.stream.device_index, self.pool)
                torch._C._cuda_releasePool(self.stream.device_index, self.pool)
            raise
        return result, graph.replay

    def release(self) -> None:
        self.pool = torch.cuda.graph_pool_handle()
        gc.collect()
        torch.cuda.empty_cache()
