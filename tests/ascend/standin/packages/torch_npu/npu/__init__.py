"""`torch.npu`, for one device that has always finished its work."""

from types import SimpleNamespace

import torch

config = SimpleNamespace()
BoolTensor = LongTensor = torch.Tensor  # MMEngine names these as it is imported


class Event:
    recorded = False

    def record(self):
        self.recorded = True

    def synchronize(self):
        assert self.recorded, "Waiting for an event that was never recorded waits for nothing."


def is_available():
    return True


def is_initialized():
    return True


def is_bf16_supported():
    return True


def device_count():
    return 1


def current_device():
    return 0


def set_device(index):
    assert index == 0


def mem_get_info():
    return 60 * 2**30, 64 * 2**30


def get_device_name(index):
    return "Stand-in 910B"


def get_amp_supported_dtype():
    return [torch.float16, torch.bfloat16]


def max_memory_reserved():
    return 2**30


def set_compile_mode(jit_compile):
    assert not jit_compile


def synchronize():
    pass


def manual_seed_all(seed):
    pass


def _is_in_bad_fork():
    return False
