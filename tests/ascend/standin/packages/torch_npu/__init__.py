"""Stands in for torch-npu. Like the real package, it adds the device when it is imported."""

from tests.ascend.standin.backend import install

from . import npu, profiler

__all__ = ["npu", "profiler"]

install(npu)
