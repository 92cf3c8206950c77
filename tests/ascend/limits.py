"""What torch-npu's native operators cannot do, or do only on the CPU or unfused."""

import os
import re
from functools import cache

import torch


def broken_limits(op, args, kwargs):
    """Why this call would fail or be slow on an Ascend 910B, if it would."""
    return [reason for rule in rules_for(op) for reason in rule(by_name(op, args, kwargs))]


@cache
def rules_for(op):
    return [rule for pattern, rule in RULES.items() if re.match(pattern, op.__name__)]


def by_name(op, args, kwargs):
    defaults = {argument.name: argument.default_value for argument in op._schema.arguments}
    return defaults | dict(zip(defaults, args, strict=False)) | kwargs


def compatible():
    return os.environ.get("TORCH_NPU_USE_COMPATIBLE_IMPL") == "1"


def no_bfloat16(given):
    if any(getattr(value, "dtype", None) == torch.bfloat16 for value in given.values()):
        yield "has no bfloat16"


def sort(given):
    if not given["self"].is_floating_point():
        yield "sorts integers on the slow AI CPU"


def topk(given):
    if not given["sorted"]:
        yield "has no sorted=False"


def scatter_reduce(given):
    plain_sum = given["reduce"] == "sum" and given["include_self"]
    if not plain_sum or given["self"].dtype != torch.float32:
        yield "runs on the CPU, but for a float32 sum with include_self"


def exact_resize(given):
    yield "has a CPU branch"


def resize(given):
    if any(value for name, value in given.items() if name.startswith("scale")):
        yield "needs a size, not a scale factor"


def gelu(given):
    if given["approximate"] == "none" and not compatible():
        yield "would take its tanh form"


def attention(given):
    query, mask = given["query"], given["attn_mask"]
    width = query.shape[-1]
    if any(given[name].dim() != 4 for name in ("query", "key", "value")):
        yield "is fused only in four dimensions"
    if mask is not None and mask.dtype != torch.bool:
        yield "is fused only with a bool mask or none"
    if width > (256 if compatible() else 512) or (query.dtype == torch.float32 and width % 4):
        yield f"is not fused for heads of width {width}"


def adamw(given):
    if given["found_inf"] is not None or given["grad_scale"] is not None:
        yield "ignores found_inf and grad_scale"


RULES = {
    "grid_sampler|sort|cumsum|nonzero|reflection_pad|replication_pad": no_bfloat16,
    "sort": sort,
    "topk": topk,
    "scatter_reduce": scatter_reduce,
    r"_upsample_(nearest_exact|\w+_aa)": exact_resize,
    "upsample_": resize,
    "gelu": gelu,
    "scaled_dot_product_attention": attention,
    "_fused_adam": adamw,
}
"""Each rule applies to the operators whose names start with its pattern."""
