"""Task heads. A model file can name only those that are listed here."""

from sage.models.heads.base import Head
from sage.models.heads.classify import ClassifyHead
from sage.models.heads.keypoint import KeypointHead
from sage.models.heads.query import QueryHead

__all__ = ["HEADS", "Head"]

HEADS: dict[str, type[Head]] = {
    "query": QueryHead,
    "keypoint": KeypointHead,
    "classify": ClassifyHead,
}
