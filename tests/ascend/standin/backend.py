"""Makes `npu` a device of this process. This cannot be undone."""

import torch
import torch.nn.functional as F
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from tests.ascend.standin import autocast, tensors
from tests.ascend.standin.tensors import Fused, NpuTensor, Routing, aten, uncover

# A library's kernels last only as long as it does.
ATEN, EVERYTHING = torch.library.Library("aten", "IMPL"), torch.library.Library("_", "IMPL")


def install(module):
    _setup_privateuseone_for_python_backend("npu", backend_module=module)
    # torch.tensor() and new_tensor() reach these two without passing any dispatch mode.
    ATEN.impl("empty_strided", empty_strided, "PrivateUse1")
    ATEN.impl("_copy_from", copy_from, "PrivateUse1")
    ATEN.impl("scaled_dot_product_attention", attention, "AutogradPrivateUse1")
    autocast.register(ATEN, EVERYTHING)
    torch.Tensor.pin_memory = pin_memory
    # On a real device, moving a module keeps its parameters' identity.
    torch.__future__.set_swap_module_params_on_conversion(True)
    torch.autograd.set_multithreading_enabled(False)
    Routing().__enter__()


def empty_strided(size, stride, dtype=None, **options):
    return NpuTensor(torch.empty_strided(size, stride, dtype=dtype))


def copy_from(source, target, non_blocking=False):
    uncover(target).copy_(uncover(source))
    return target


def pin_memory(tensor):
    if not tensor.is_cpu:
        raise RuntimeError("Only a CPU tensor can be pinned.")
    return tensor.clone()


def attention(query, key, value, mask=None, *rest, **options):
    """torch-npu replaces this operator whole, where torch would take it apart."""
    if tensors.audit is not None:
        op = aten.scaled_dot_product_attention.default
        tensors.audit.check_limits(op, (query, key, value, mask, *rest), options)

    def work(query, key, value, mask=None):
        return F.scaled_dot_product_attention(query, key, value, mask, *rest, **options)

    return Fused.apply(work, query, key, value, *([] if mask is None else [mask]))
