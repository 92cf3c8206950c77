"""Tensors that say they are on `npu:0`, and keep their numbers in a hidden CPU tensor."""

from contextlib import nullcontext

import torch
from torch.autograd.function import once_differentiable
from torch.utils._python_dispatch import (
    TorchDispatchMode,
    _disable_current_modes,
    return_and_correct_aliasing,
)

aten = torch.ops.aten

TAKE_HOST_INDICES = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)

audit = None
"""While this is set, every operator of the device runs under it."""


class NpuTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, hidden):
        if hidden.dtype == torch.float64:
            raise TypeError("An NPU has no float64: it would narrow this tensor to float32.")
        tensor = cls._make_wrapper_subclass(
            cls,
            hidden.shape,
            hidden.stride(),
            hidden.storage_offset(),
            dtype=hidden.dtype,
            device="npu:0",
        )
        tensor.hidden = hidden
        return tensor

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return run(op, args, kwargs or {})

    def __repr__(self):
        return f"NpuTensor({self.hidden})"

    def tolist(self):
        return self.hidden.tolist()


class Routing(TorchDispatchMode):
    """Catches the operators that put a tensor on the device without being given one."""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        return run(op, args, kwargs or {})


def run(op, args, kwargs):
    given = list(tensors_in([*args, *kwargs.values()]))
    on_device = [tensor for tensor in given if isinstance(tensor, NpuTensor)]
    target = kwargs.get("device")
    stays = bool(on_device) if target is None else target.type == "npu"
    if not (on_device or stays):
        return op(*args, **kwargs)
    if on_device and len(on_device) < len(given):
        refuse_mixing(op, args, given)

    options = {name: uncover(value) for name, value in kwargs.items()}
    if target is not None:
        options["device"] = torch.device("cpu")
    with audit or nullcontext():
        result = op(*uncover(args), **options)
    if not stays:
        return result
    if torch.Tag.inplace_view in op.tags:  # the outer tensor's shape has to change too
        return return_and_correct_aliasing(op, args, kwargs, cover(result, {}))
    written = given if op._schema.is_mutable else ()
    return cover(result, {id(uncover(tensor)): tensor for tensor in written})


def refuse_mixing(op, args, given):
    """As on any accelerator, the host may supply only copies, indices and single numbers."""
    if op is aten.copy_.default or op is aten._foreach_copy_.default:
        return
    if op.overloadpacket in TAKE_HOST_INDICES and isinstance(args[0], NpuTensor):
        given = tensors_in(args[2:])
    writes_host = op._schema.is_mutable and type(args[0]) is torch.Tensor
    if writes_host or any(t.dim() and not isinstance(t, NpuTensor) for t in given):
        raise RuntimeError(f"{op} was given tensors on both npu:0 and cpu.")


def tensors_in(values):
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, (list, tuple)):
            yield from tensors_in(value)


def uncover(value):
    if isinstance(value, (list, tuple)):
        return [uncover(item) for item in value]
    return value.hidden if isinstance(value, NpuTensor) else value


def cover(value, originals):
    """An operator that writes in place must return the very tensor that it was given."""
    if isinstance(value, (list, tuple)):
        return type(value)(cover(item, originals) for item in value)
    if not isinstance(value, torch.Tensor):
        return value
    return originals[id(value)] if id(value) in originals else NpuTensor(value)


class Fused(torch.autograd.Function):
    """`Fused.apply(work, *tensors)` is one kernel: an audit does not see what `work` does."""

    @staticmethod
    def forward(ctx, work, *inputs):
        if not all(isinstance(tensor, NpuTensor) for tensor in inputs):
            raise RuntimeError("A fused operator was given tensors on both npu:0 and cpu.")
        with _disable_current_modes(), torch.enable_grad():
            ctx.inputs = [t.hidden.detach().requires_grad_(t.is_floating_point()) for t in inputs]
            ctx.output = work(*ctx.inputs)
            return NpuTensor(ctx.output.detach())

    @staticmethod
    @once_differentiable
    def backward(ctx, grad):
        with _disable_current_modes():
            ctx.output.backward(grad.hidden)
            return None, *(None if t.grad is None else NpuTensor(t.grad) for t in ctx.inputs)
