"""A hook that makes things go wrong."""

import math
import os
import signal
import time

from mmengine.hooks import Hook
from mmengine.registry import HOOKS


@HOOKS.register_module()
class Fault(Hook):
    def __init__(self, kind, step, rank=0):
        self.kind, self.step, self.rank = kind, step, rank

    def before_train_iter(self, runner, batch_idx, data_batch):
        if batch_idx < self.step or runner.rank != self.rank:
            return
        if self.kind == "raise":
            raise ZeroDivisionError
        if self.kind == "hang":
            time.sleep(3600)
        if self.kind == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        if self.kind == "memory":
            raise MemoryError
        if self.kind == "nan":
            data_batch[0].tensors["images"] = data_batch[0]["images"] * math.nan
