"""Training: recipes, the step, checkpoints and the runner."""

import sys
from importlib import import_module

# MMEngine imports DeepSpeed whenever it is installed, for a strategy that SAGE does not use. That
# takes seconds, writes to standard output, and lets DeepSpeed choose a device before we have.
if "deepspeed" not in sys.modules:
    sys.modules["deepspeed"] = None  # type: ignore[assignment]
    try:
        import_module("mmengine.runner")
    finally:
        del sys.modules["deepspeed"]
