"""Autocast on the stand-in. torch-npu's rules are CUDA's, which torch lists in a header."""

import re
from functools import partial
from pathlib import Path

import torch

from tests.ascend.standin.tensors import NpuTensor, tensors_in

KEY = "AutocastPrivateUse1"
NOT_ON_NPU = re.compile("upsample_|rms_norm")


def register(aten, everything):
    everything.fallback(torch.library.fallthrough_kernel, KEY)
    header = (Path(torch.__file__).parent / "include/ATen/autocast_mode.h").read_text()
    for rule, choose in RULES.items():
        for op in listed(header, rule):
            aten.impl(op, partial(run_cast, op, choose), KEY)


def listed(header, rule):
    macro = re.search(rf"#define AT_FORALL_{rule}\(_\)((?:.*\\\n)+.*)", header)[1]
    for name, overload in re.findall(r"_\((\w+)(?:, (\w+))?\)", macro):
        if not NOT_ON_NPU.search(name):
            yield getattr(getattr(torch.ops.aten, name), overload or "default")


def widest(args):
    wide = any(tensor.dtype == torch.float32 for tensor in tensors_in(args))
    return torch.float32 if wide else torch.get_autocast_dtype("npu")


RULES = {
    "LOWER_PRECISION_FP": lambda args: torch.get_autocast_dtype("npu"),
    "FP32": lambda args: torch.float32,
    "FP32_SET_OPT_DTYPE": lambda args: torch.float32,
    "PROMOTE": widest,
}


def run_cast(op, choose, *args, **kwargs):
    keys = torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, KEY))
    with torch._C._ExcludeDispatchKeyGuard(keys):
        return op(*cast(args, choose(args)), **kwargs)


def cast(value, dtype):
    if isinstance(value, (list, tuple)):
        return [cast(item, dtype) for item in value]
    return value.to(dtype) if isinstance(value, NpuTensor) and value.is_floating_point() else value
