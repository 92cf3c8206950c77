"""A stand-in for CUDA graphs, so that a CPU can test what is recorded and what is replayed."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from sage.device.cpu import Cpu

aten = torch.ops.aten
READS = {aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten.equal, aten._unique2}


def reads_device(op, args):
    if op.overloadpacket in (aten.index, aten.index_put, aten.index_put_):
        return any(index is not None and index.dtype == torch.bool for index in args[1])
    return op.overloadpacket in READS


class Tape(TorchDispatchMode):
    """Notes each operator with its very tensors. Python values are fixed, as in a real graph."""

    def __init__(self):
        super().__init__()
        self.calls, self.overwritten = [], []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if reads_device(op, args) or op is aten.lift_fresh.default:
            raise RuntimeError(f"{op} cannot be recorded")
        for schema, value in zip(op._schema.arguments, args, strict=False):
            if schema.alias_info and schema.alias_info.is_write:
                self.overwritten += [(t.data, t.detach().clone()) for t in tree_leaves(value)]
        result = op(*args, **kwargs)
        if not op.is_view and op.namespace != "profiler" and torch.Tag.inplace_view not in op.tags:
            self.calls.append((op, *frozen((args, kwargs, result))))
        return result

    def undo(self):
        """Recording a real graph runs nothing."""
        for tensor, before in reversed(self.overwritten):
            tensor.copy_(before)

    def replay(self):
        for op, args, kwargs, result in self.calls:
            for old, new in zip(tree_leaves(result), tree_leaves(op(*args, **kwargs)), strict=True):
                if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                    old.copy_(new)


def frozen(tree):
    """The same memory, with the shape that it has now and no autograd history."""
    return torch.utils._pytree.tree_map_only(torch.Tensor, lambda tensor: tensor.data, tree)


class RecordingCpu(Cpu):
    def __init__(self):
        super().__init__(precision="fp32")
        self.replays = self.releases = 0

    def recorder(self):
        return self

    def warm_up(self, work):
        work()

    def release(self):
        self.releases += 1

    def record(self, work):
        with Tape() as tape:
            result = work()
        tape.undo()

        def replay():
            self.replays += 1
            tape.replay()

        return result, replay
