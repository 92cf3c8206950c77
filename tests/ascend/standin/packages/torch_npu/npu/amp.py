"""MMEngine imports this whenever there is an NPU."""

from torch.amp import GradScaler

__all__ = ["GradScaler"]
