"""Tensors that depend on shapes alone, built once instead of at every step."""

from collections import OrderedDict
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

Builder = TypeVar("Builder", bound=Callable[..., Tensor])

_CAPACITY = 256
_cache: OrderedDict[tuple, Tensor] = OrderedDict()
_pinned: dict[tuple, Tensor] = {}


def constant(build: Builder) -> Builder:
    """Remember what `build` returns for its hashable, positional arguments.

    Inside a compiled block `build` is traced instead, so there it must not copy from the host.
    """

    @wraps(build)
    def lookup(*args: Any) -> Tensor:
        if torch.compiler.is_dynamo_compiling():
            return build(*args)
        key = (build, *args)
        if torch.compiler.is_exporting():  # what an eager pass has built goes into the file
            return _pinned[key] if key in _pinned else _cache[key]
        if key in _pinned:
            return _pinned[key]
        if key not in _cache:
            with torch.inference_mode(False), torch.no_grad():
                _cache[key] = build(*args)
            if len(_cache) > _CAPACITY:
                _cache.popitem(last=False)
        _cache.move_to_end(key)
        return _cache[key]

    return cast(Builder, lookup)


def pin_constants() -> None:
    """Keep for good all that is cached now: a recorded graph will read its memory."""
    _pinned.update(_cache)
