"""SAF-SD: a plain decoder that learns from its own filtered, attention-weighted knowledge."""

from sage.models.heads.saf_sd.head import SafSdHead

__all__ = ["SafSdHead"]
