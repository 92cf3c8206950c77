"""A model's forward pass for prediction, on the fastest path that its device has."""

import logging
from collections import Counter
from collections.abc import Callable

import torch
from torch import Tensor

from sage.data.batch import Batch
from sage.device import Device, Recorder
from sage.errors import first_line
from sage.models.casting import castable, twin
from sage.models.model import Model
from sage.ops.constants import pin_constants
from sage.ops.fast import choose_forms

logger = logging.getLogger(__name__)

RECORD_AFTER = 3
"""A shape that has come this often is likely to go on coming."""
MOST_RECORDED = 16
MOST_PIXELS_RECORDED = 2**21
"""On more, the kernels take longer than launching them does, and a graph would only hold memory."""


class Network:
    def __init__(self, model: Model, device: Device) -> None:
        choose_forms(device.torch, device.dtype)
        model = model.to(device.torch).eval()
        self.model = twin(model, {p: p.detach().to(device.dtype) for p in castable(model)})
        self.device = device
        self.recorder = device.recorder()
        self._seen: Counter[tuple] = Counter()
        self._replays: dict[tuple, Callable[[Batch], dict[str, Tensor]]] = {}

    @torch.no_grad()
    def __call__(self, batch: Batch) -> dict[str, Tensor]:
        """The head's outputs, on the device."""
        key = batch.signature
        self._seen[key] += 1
        small = batch["images"][..., 0].numel() <= MOST_PIXELS_RECORDED
        due = self._seen[key] == RECORD_AFTER and len(self._replays) < MOST_RECORDED
        if self.recorder is not None and small and due:
            try:
                self._replays[key] = self._record(self.recorder, batch)
            except Exception as error:
                logger.info(
                    f"Predicting without graphs, since recording failed: {first_line(error)}"
                )
                self.recorder = None
        return self._replays.get(key, self._run)(batch)

    def _run(self, batch: Batch) -> dict[str, Tensor]:
        with self.device.computing(), self.device.autocast():
            return self.model(batch.to(self.device.torch))

    def _record(self, recorder: Recorder, example: Batch) -> Callable[[Batch], dict[str, Tensor]]:
        fixed = example.map(lambda tensor: tensor.to(self.device.torch, copy=True))
        recorder.warm_up(lambda: self._run(fixed))
        pin_constants()
        outputs, replay = recorder.record(lambda: self._run(fixed))

        def run(batch: Batch) -> dict[str, Tensor]:
            for name, tensor in fixed.tensors.items():
                tensor.copy_(batch[name], non_blocking=True)
            replay()
            return {name: tensor.clone() for name, tensor in outputs.items()}

        return run
