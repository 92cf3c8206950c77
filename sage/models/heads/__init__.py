"""Task heads. A model file can name only those that are listed here."""

from sage.models.heads.base import Head
from sage.models.heads.classify import ClassifyHead
from sage.models.heads.emlr import EmlrHead
from sage.models.heads.keypoint import KeypointHead
from sage.models.heads.ospc import OspcHead
from sage.models.heads.pdfnet import PdfNetHead
from sage.models.heads.query import QueryHead
from sage.models.heads.saf_sd import SafSdHead

__all__ = ["HEADS", "Head"]

HEADS: dict[str, type[Head]] = {
    "query": QueryHead,
    "keypoint": KeypointHead,
    "classify": ClassifyHead,
    "pdfnet": PdfNetHead,
    "saf_sd": SafSdHead,
    "ospc": OspcHead,
    "emlr": EmlrHead,
}
