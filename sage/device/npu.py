"""Huawei Ascend NPUs, through torch-npu."""

from importlib import import_module
from importlib.util import find_spec

import torch

from sage.device.base import Device
from sage.errors import SageError, first_line


class Npu(Device):
    kind = "npu"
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

    def activate(self, index: int) -> torch.device:
        self.module.set_compile_mode(jit_compile=False)
        self.module.config.allow_internal_format = False
        return super().activate(index)

    def has_bf16(self) -> bool:
        return self.module.is_bf16_supported()
