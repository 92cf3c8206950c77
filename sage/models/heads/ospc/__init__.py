"""OSPC-seg: semantic segmentation that is also trained to get connections right."""

from sage.models.heads.ospc.head import OspcHead

__all__ = ["OspcHead"]
