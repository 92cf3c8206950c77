"""MMEngine takes an NPU to be present only if it can import this."""
