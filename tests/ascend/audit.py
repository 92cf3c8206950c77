"""Finds the operators that an NPU would not run by itself."""

import traceback
from contextlib import contextmanager
from pathlib import Path

import torch
from torch._C import DispatchKey
from torch.utils._python_dispatch import TorchDispatchMode

import sage
from tests.ascend.limits import broken_limits
from tests.ascend.standin import tensors

COMPOSITES = (
    DispatchKey.CompositeExplicitAutogradNonFunctional,
    DispatchKey.CompositeExplicitAutograd,
    DispatchKey.CompositeImplicitAutograd,
)


class Audit(TorchDispatchMode):
    """torch-npu sends an operator to the CPU unless it has a kernel or is made of others."""

    def __init__(self, native):
        """`native` holds the operators' names for each version of torch-npu."""
        super().__init__()
        self.native = native
        self.versions = list(native)  # those that would get as far as the current operator
        self.seen, self.faults = set(), set()

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        self.check_limits(op, args, kwargs)
        lacking = [version for version in self.versions if op.name() not in self.native[version]]
        if lacking and not op.is_view:
            for key in COMPOSITES:
                if torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key):
                    return self._take_apart(op, key, args, kwargs, lacking)
            self._note(op, f"falls back to the CPU in torch-npu {' and '.join(lacking)}")
        return op(*args, **kwargs)

    def check_limits(self, op, args, kwargs):
        self.seen.add(op.overloadpacket.__name__)
        for reason in broken_limits(op, args, kwargs):
            self._note(op, reason)

    def _take_apart(self, op, key, args, kwargs, versions):
        outer, self.versions = self.versions, versions
        try:
            with self:
                return op._op_dk(key, *args, **kwargs)
        finally:
            self.versions = outer

    def _note(self, op, reason):
        self.faults.add(f"{op.name()} {reason}{caller()}")


def caller():
    package = Path(sage.__file__).parent
    for frame, line in traceback.walk_stack(None):
        if (path := Path(frame.f_code.co_filename)).is_relative_to(package):
            return f", at {path.relative_to(package.parent)}:{line}"
    return ""


@contextmanager
def auditing(native):
    """Audit what the stand-in device does inside the block. The host's own work is left out."""
    tensors.audit = Audit(native)
    try:
        yield tensors.audit
    finally:
        tensors.audit = None
