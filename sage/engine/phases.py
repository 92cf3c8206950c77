"""The two device phases of a micro-batch, run directly or replayed from recorded graphs."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from sage.data.batch import Batch
from sage.device import Device, Recorder
from sage.engine.updater import Updater
from sage.models.model import Model


def solve(model: Model, device: Device, request: Tensor | None, batch: Batch) -> Tensor | None:
    """The host's phase, with the micro-batch's one blocking read."""
    if request is None:
        return None
    return torch.from_numpy(np.ascontiguousarray(model.head.solve(device.read(request), batch)))


class Phases:
    """Forward, then loss and backward. Between them the host may solve the head's request."""

    def __init__(self, model: Model, updater: Updater, device: Device) -> None:
        self.model, self.updater, self.device = model, updater, device
        self.totals: Tensor | None = None
        self.loss_names: list[str] = []
        self.pending: Any = None

    def forward(self, batch: Batch) -> Tensor | None:
        batch = batch.to(self.device.torch)
        with self.device.autocast():
            state, request = self.model.begin(batch)
        self.pending = state, batch
        return request

    def backward(self, solution: Tensor | None) -> None:
        (state, batch), self.pending = self.pending, None
        assert self.totals is not None
        if solution is not None:
            solution = solution.to(self.device.torch, non_blocking=True)
        with self.device.autocast():
            terms = self.model.head.loss(state, solution, batch, self.totals)
        del state  # the backward pass can then free activations as it goes
        self.loss_names = list(terms)
        self.updater.add(list(terms.values()))

    def run(self, batch: Batch, using: "Phases | Replay | None" = None) -> Tensor | None:
        """Both phases for a host batch, with the host's phase between them."""
        using = using or self
        with self.device.computing():
            solution = solve(self.model, self.device, using.forward(batch), batch)
            using.backward(solution)
        return solution


class Replay:
    """`Phases`, recorded for the shapes of one batch and its solution."""

    def __init__(
        self, phases: Phases, recorder: Recorder, batch: Batch, solution: Tensor | None
    ) -> None:
        device = phases.device.torch
        self.batch = Batch(batch.tensors).map(lambda tensor: tensor.to(device, copy=True))
        self.solution = None if solution is None else solution.to(device, copy=True)
        self.request, self._forward = recorder.record(lambda: phases.forward(self.batch))
        _, self._backward = recorder.record(lambda: phases.backward(self.solution))

    def forward(self, batch: Batch) -> Tensor | None:
        for name, tensor in self.batch.tensors.items():
            tensor.copy_(batch[name], non_blocking=True)
        self._forward()
        return self.request

    def backward(self, solution: Tensor | None) -> None:
        if self.solution is not None and solution is not None:
            self.solution.copy_(solution, non_blocking=True)
        self._backward()
