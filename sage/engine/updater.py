"""The last part of a step: clip, update and average, without the host learning the outcome."""

from collections.abc import Sequence

import torch
from torch import Tensor

from sage.device import Device
from sage.engine.optimizer import OptimizerSettings, parameter_groups
from sage.engine.shadow import Shadow, add_end_to_end
from sage.models.model import Model

LOSS_SLOTS = 32
_ROW = 1024


class Updater:
    """Owns the gradients, the optimiser and the weights' average, all at fixed addresses.

    `sums` is everything that micro-batches add into: the gradients, the loss terms, and in its
    last place whether to stop. So one collective a step carries all that ranks must agree on.
    """

    def __init__(
        self, model: Model, settings: OptimizerSettings, ema: float | None, device: Device
    ) -> None:
        self.model, self.device, self.clip, self.ema = model, device, settings.clip, ema
        self.shadow = Shadow(model, device.dtype)
        trained = {name: p for name, p in model.named_parameters() if p.requires_grad}
        self.names = list(trained)
        self.parameters: list[Tensor] = list(trained.values())
        self._lay_out_sums()
        self.report = self.sums.new_zeros(LOSS_SLOTS + 2)  # `losses`, the norm, whether skipped
        self.optimizer = self._build_optimizer(settings)
        self.averages = [p.detach().clone() for p in self.parameters] if ema else []
        self.ema_rate = self.sums.new_zeros(())
        self.buffers = list(model.buffers())
        self.buffers_before = [buffer.clone() for buffer in self.buffers]

    def _lay_out_sums(self) -> None:
        """The shadow's gradients come first. Whole rows keep each other one aligned."""
        shadowed = set(self.shadow.trained)
        others = [parameter for parameter in self.parameters if parameter not in shadowed]
        lengths = [len(self.shadow), *(parameter.numel() for parameter in others)]
        sizes = [-(-length // _ROW) * _ROW for length in lengths]
        self.sums = torch.zeros(sum(sizes) + LOSS_SLOTS, device=self.device.torch)
        self.gradient, self.losses = self.sums.split([sum(sizes), LOSS_SLOTS])
        parts = (part[:n] for part, n in zip(self.gradient.split(sizes), lengths, strict=True))
        self.shadow_grad = next(parts)
        self.grads = [part.view_as(p) for p, part in zip(others, parts, strict=True)]
        ordered = [*self.shadow.trained, *others]
        for parameter, grad in zip(
            ordered, [*self.shadow.parts(self.shadow_grad), *self.grads], strict=True
        ):
            parameter.grad = grad
        used: dict[Tensor, Tensor] = dict(
            zip(self.model.parameters(), self.shadow.model.parameters(), strict=True)
        )
        self.inputs = [used[parameter] for parameter in ordered]

    def _build_optimizer(self, settings: OptimizerSettings) -> torch.optim.Optimizer:
        groups = parameter_groups(self.model, settings)
        self.base_rates = self.sums.new_tensor([group["lr"] for group in groups])
        self.rates = self.base_rates.clone()
        optimizer = settings.build(groups, self.device)
        self.host_rates = [group["lr"] for group in groups]
        if self.device.optimizer_skips:
            for group, rate in zip(optimizer.param_groups, self.rates, strict=True):
                group["lr"] = rate
        # Made now, not at the first step, so that a checkpoint can be copied into them.
        for parameter in self.parameters:
            moments = {key: torch.zeros_like(parameter) for key in settings.moments}
            optimizer.state[parameter] = {"step": self.sums.new_zeros(()), **moments}
        return optimizer

    def prepare(self, step: int, lr_factor: float, stop: bool) -> None:
        """Set what changes from step to step. This is never recorded."""
        self.shadow.refresh()
        torch.mul(self.base_rates, lr_factor, out=self.rates)
        if not self.device.optimizer_skips:
            for group, rate in zip(self.optimizer.param_groups, self.host_rates, strict=True):
                group["lr"] = rate * lr_factor
        if self.ema:
            self.ema_rate.fill_(ema_rate(self.ema, step))
        if stop:
            self.losses[-1:].fill_(1)
        torch._foreach_copy_(self.buffers_before, self.buffers)

    def add(self, terms: Sequence[Tensor]) -> None:
        """Backpropagate one micro-batch's loss terms into `sums`."""
        values = torch.stack(list(terms))
        found = torch.autograd.grad(values.sum(), self.inputs, materialize_grads=True)
        count = len(self.shadow.trained)
        add_end_to_end(self.shadow_grad, found[:count])
        torch._foreach_add_(self.grads, [grad.contiguous() for grad in found[count:]])
        self.losses[: len(values)] += values.detach()

    @torch.no_grad()
    def update(self) -> None:
        """Apply and clear `sums`. If they are not finite, change nothing else."""
        norm = self.gradient.view(-1, _ROW).norm(dim=1).norm()  # by rows, for float32's sake
        skip = ~(norm + self.losses.sum()).isfinite()
        excess = (norm / self.clip).clamp(min=1) if self.clip else torch.ones_like(norm)
        if self.device.optimizer_skips:
            vars(self.optimizer).update(grad_scale=excess, found_inf=skip.float())
            self.optimizer.step()
        elif not self.device.read(skip):
            self.gradient.div_(excess)
            self.optimizer.step()

        if self.averages:
            changes = torch._foreach_sub(self.parameters, self.averages)
            torch._foreach_mul_(changes, self.ema_rate * ~skip)
            torch._foreach_add_(self.averages, changes)
        for buffer, before in zip(self.buffers, self.buffers_before, strict=True):
            buffer.copy_(torch.where(skip, before, buffer))
        self.report.copy_(torch.cat([self.losses, norm[None], skip[None].float()]))
        self.sums.zero_()

    def weights(self) -> dict[str, Tensor]:
        """See `Step.weights`. Buffers are copied, never averaged."""
        return self.model.state_dict() | dict(zip(self.names, self.averages, strict=False))

    def state(self) -> dict[str, Tensor]:
        """See `Step.state`. These are the live tensors, not copies."""
        state: dict[str, Tensor] = {}
        for name, parameter in zip(self.names, self.parameters, strict=True):
            state |= {f"{key}/{name}": t for key, t in self.optimizer.state[parameter].items()}
            if self.averages:
                state[f"weight/{name}"] = parameter.detach()
        return state


def ema_rate(decay: float, step: int) -> float:
    """The average forgets quickly at first, so that the random start leaves no trace."""
    return 1 - min(decay, (1 + step) / (10 + step))
