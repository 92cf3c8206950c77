"""Huawei Ascend NPUs, through torch-npu."""

from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from sage.device.base import Device
from sage.errors import SageError, first_line


class Npu(Device):
    kind = "npu"
    collectives = "hccl"
    needs = "it needs an Ascend driver, CANN and the torch-npu package"
    optimizer_skips = False

    @staticmethod
    def count() -> int:
        if find_spec("torch_npu") is None:
            return 0
        try:
            npu = import_module("torch_npu").npu
        except Exception as error:
            raise SageError(
                f"torch-npu is installed but does not load: {first_line(error)}\n"
                "Source CANN's set_env.sh, or choose another device with --device."
            ) from None
        return npu.device_count() if npu.is_available() else 0

    @staticmethod
    def expected() -> bool:
        return find_spec("torch_npu") is not None or Path("/dev/davinci_manager").exists()

    def activate(self, index: int) -> torch.device:
        self.module.set_compile_mode(jit_compile=False)
        self.module.config.allow_internal_format = False
        return super().activate(index)

    def has_bf16(self) -> bool:
        return self.module.is_bf16_supported()

    def profiler(self) -> Any:
        profiler = import_module("torch_npu").profiler
        kinds = profiler.ProfilerActivity
        return profiler.profile(activities=[kinds.CPU, kinds.NPU])
