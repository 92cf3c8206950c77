"""PDFNet: progressive difference fusion, for salient objects."""

from sage.models.heads.pdfnet.head import PdfNetHead

__all__ = ["PdfNetHead"]
