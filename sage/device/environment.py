"""Environment settings that must be in place before torch is imported."""

import os
from importlib.util import find_spec

ASCEND = {
    # Otherwise a broken CANN install makes `import torch` itself fail, with no useful message.
    "TORCH_DEVICE_BACKEND_AUTOLOAD": "0",
    # The exact GELU, which the pretrained weights were made with, instead of its tanh form.
    "TORCH_NPU_USE_COMPATIBLE_IMPL": "1",
    "PYTORCH_NPU_ALLOC_CONF": "expandable_segments:True",
    "TASK_QUEUE_ENABLE": "2",
    "CPU_AFFINITY_CONF": "1",
    # Ranks finish reading a large dataset at different times; the default is 120 s.
    "HCCL_CONNECT_TIMEOUT": "1200",
}

REPORTED_PACKAGES = (
    "torch",
    "timm",
    "onedl-mmengine",
    "triton",
    "torch-npu",
    "mx-driving",
    "deepspeed",
)

LOOPBACK_ONLY = ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME", "HCCL_SOCKET_IFNAME")
"""Set to the loopback interface, these keep each collective library off the network."""


def prepare() -> None:
    """Whatever the user has set stays as it is."""
    if find_spec("torch_npu") is not None:
        for name, value in ASCEND.items():
            os.environ.setdefault(name, value)


prepare()
