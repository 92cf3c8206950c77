"""Functions that `torch.compile` calls without looking inside, such as those that run Triton."""

from collections.abc import Callable
from typing import Any

import torch


def opaque(name: str, empty: Callable) -> Callable[[Callable], Any]:
    """Register a function as an operator. `empty` takes its arguments and makes its results' likes.

    Its gradient is left to an `autograd.Function`, which costs the host less at each call than
    that of `torch.library.custom_op`.
    """

    def register(function: Callable) -> Any:
        def run(*arguments: Any) -> Any:
            with torch.cuda.device_of(arguments[0]):  # Triton launches on the current device
                return function(*arguments)

        torch.library.define(f"sage::{name}", torch.library.infer_schema(function, mutates_args=()))
        torch.library.impl(f"sage::{name}", "default", torch.compiler.disable(run))
        torch.library.register_fake(f"sage::{name}", empty)
        return getattr(torch.ops.sage, name).default

    return register
