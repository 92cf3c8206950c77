"""An operator that has a plain form for any device, and faster ones for some."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import Any

import torch
from torch import Tensor

from sage.errors import first_line

logger = logging.getLogger(__name__)

Form = Callable[..., Any]

_TOLERANCES = {torch.float32: 2e-3, torch.bfloat16: 2e-2}  # float32 products may be in TF32


@dataclass
class Forms:
    name: str
    plain: Form
    faster: dict[str, str]
    """By kind of device, as "module:function": importing one may need what is not installed."""
    example: tuple
    """Small arguments to compare the forms on. A `torch.Size` stands for a random tensor."""
    chosen: dict[str, Form] = field(default_factory=dict)

    def on(self, device: torch.device) -> Form:
        return self.chosen.get(device.type, self.plain)

    def choose(self, device: torch.device, dtype: torch.dtype = torch.float32) -> None:
        """Use the device's faster form from now on, if it loads and agrees with the plain one."""
        if device.type in self.chosen or device.type not in self.faster:
            return
        try:
            self.chosen[device.type] = self.checked(device, dtype)
        except Exception as error:
            logger.warning(f"{self.name} runs unfused, which is slower: {first_line(error)}")
            self.chosen[device.type] = self.plain

    def checked(self, device: torch.device, dtype: torch.dtype) -> Form:
        """The device's faster form. Raises unless its values and gradients are the plain one's."""
        form = resolve_name(self.faster[device.type])
        with torch.inference_mode(False), torch.autocast(device.type, enabled=False):
            found = self.results(form, device, dtype)
            expected = self.results(self.plain, device, dtype, widened=True)
        for ours, exact in zip(found, expected, strict=True):
            if not (error := (ours - exact).norm()) <= _TOLERANCES[dtype] * exact.norm():
                raise ArithmeticError(
                    f"it differs from the plain form by {error / exact.norm():.1%}"
                )
        return form

    @contextmanager
    def kept_plain(self) -> Iterator[None]:
        """Inside the block, standard operators only."""
        chosen, self.chosen = self.chosen, {}
        try:
            yield
        finally:
            self.chosen = chosen

    def results(
        self,
        form: Form,
        device: torch.device,
        dtype: torch.dtype = torch.float32,
        widened: bool = False,
    ) -> list[Tensor]:
        """Its values and gradients on the example in `dtype`; `widened` computes in float32."""
        generator = torch.Generator().manual_seed(0)

        def draw(shape: torch.Size) -> Tensor:
            values = (torch.rand(shape, generator=generator) * 1.4 - 0.2).to(dtype)
            return (values.float() if widened else values).to(device).requires_grad_()

        arguments = [draw(a) if isinstance(a, torch.Size) else a for a in self.example]
        with torch.enable_grad():
            out = form(*arguments)
            out = torch.stack(out) if isinstance(out, tuple) else out
        inputs = [argument for argument in arguments if isinstance(argument, Tensor)]
        grads = torch.autograd.grad(out, inputs, draw(out.shape), materialize_grads=True)
        return [tensor.detach().cpu().float() for tensor in (out, *grads)]
