"""The query head: a deformable pixel decoder and a DETR-style decoder, for boxes and masks."""

from sage.models.heads.query.head import QueryHead
from sage.models.heads.query.settings import QuerySettings

__all__ = ["QueryHead", "QuerySettings"]
