"""SAGE's backbone: a timm ViT, an adapter around it, and the annealed enhancements."""

from sage.models.backbone.adapter import Backbone, Features
from sage.models.backbone.settings import BackboneSettings

__all__ = ["Backbone", "BackboneSettings", "Features"]
