"""SAGE: one self-supervised ViT backbone, many vision tasks."""

__version__ = "0.1.0"
