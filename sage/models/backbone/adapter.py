"""The backbone: how the ViT, the spatial prior and the enhancements are joined."""

from pathlib import Path

import torch
from torch import Tensor, nn

from sage.models.backbone.annealing import Annealing
from sage.models.backbone.base import Backbone, Features
from sage.models.backbone.enhancements import (
    SCALES,
    DetailFusion,
    Laplacian,
    LayerAggregation,
    RegisterFilm,
    SaliencyGate,
    cls_saliency,
)
from sage.models.backbone.interaction import Extractor, Injector
from sage.models.backbone.settings import SageSettings
from sage.models.backbone.spatial_prior import SpatialPrior
from sage.models.backbone.vit import Vit
from sage.models.layers import Block, GroupNorm, unfold
from sage.models.noise import Noise
from sage.ops import resize
from sage.ops.grids import Shapes, picture_cells, to_maps, to_tokens


class SageBackbone(Backbone):
    def __init__(self, settings: SageSettings, side: int = 0, weights: bool | Path = False) -> None:
        """It takes images of any size, so `side` means nothing to it."""
        super().__init__()
        self.settings = settings
        self.vit = Vit(settings.vit, weights)
        width, depth = self.vit.width, self.vit.depth
        self.widths = (settings.fine_width, width, width, width)
        self.quarters = [depth * quarter // SCALES for quarter in range(1, SCALES + 1)]
        self.saliency_layer = round(2 * depth / 3)

        self.stem_width = settings.prior_width
        self.prior = SpatialPrior(settings.prior_width, self.widths, settings.prior_norm)
        self.injectors = nn.ModuleList(Injector(width) for _ in range(SCALES * settings.injectors))
        self.extractors = nn.ModuleList(
            Extractor(width) for _ in range(SCALES + settings.extra_extractors)
        )
        self.upsample = Upsample(width, settings.fine_width)
        self.aggregation = LayerAggregation(depth) if settings.aggregation else None
        self.annealing = Annealing(settings.annealing)
        self.outputs = nn.ModuleList(
            ScaleOutput(settings, scale, width, self.widths[scale]) for scale in range(SCALES)
        )

    def forward(
        self, images: Tensor, extents: Tensor | None = None, noise: Noise | None = None
    ) -> Features:
        """`images` are normalised, [B, H, W, 3], with sides that are multiples of 32.

        `extents`, [B, 2], is each picture's (width, height) as a fraction of the padded image.
        """
        stem, fine, *coarse = self.prior(images)
        pyramid, shapes = to_tokens(coarse)
        keep = self._drop_path(images, noise)
        layers, pyramid = self._run_vit(images, pyramid, shapes, keep)
        patches = {index: self.vit.patch_map(tokens, shapes[1]) for index, tokens in layers.items()}

        if self.aggregation is None:
            mixed = [patches[index].to(pyramid.dtype) for index in self.quarters]
        else:
            tapped = [patches[index].to(pyramid.dtype) for index in self.aggregation.layers]
            mixed = list(self.aggregation(tapped, self.annealing.falling).unbind())
        if not self.injectors:
            for index, extractor in enumerate(self.extractors):
                pyramid = extractor(pyramid, shapes, mixed[min(index, SCALES - 1)], keep[index])

        coarse = to_maps(pyramid, shapes)
        fine = self.upsample(coarse[0], fine)
        saliency = self._saliency(
            layers[self.saliency_layer], patches[self.saliency_layer], extents
        )
        last = self.vit.norm(layers[self.vit.depth][:, : self.vit.prefix])
        guides = self._guides(images, last, saliency, shapes[1])
        scales = zip(self.outputs, [fine, *coarse], mixed, strict=True)
        maps = [out(prior, vit, guides) for out, prior, vit in scales]
        return Features(maps, images, self, stem, saliency, last[:, 0])

    def _run_vit(
        self, images: Tensor, pyramid: Tensor, shapes: Shapes, keep: list[Tensor]
    ) -> tuple[dict[int, Tensor], Tensor]:
        """The tokens after each block that is used, by its number from 1.

        With injectors, the pyramid is updated after each quarter too.
        """
        wanted = {*self.quarters, self.saliency_layer}
        wanted.update(self.aggregation.layers if self.aggregation else ())
        tokens, rope = self.vit.embed(images)
        layers = {}
        for quarter, end in enumerate(self.quarters):
            if self.injectors:
                tokens = self.injectors[quarter](tokens, pyramid, shapes)
            for index in range(end - self.quarters[0], end):
                tokens = self.vit.blocks[index](tokens, rope)
                if index + 1 in wanted:
                    layers[index + 1] = tokens
            if self.injectors:
                patches = self.vit.patch_map(tokens, shapes[1])
                stop = quarter + 1 if end < self.vit.depth else len(self.extractors)
                for index in range(quarter, stop):
                    pyramid = self.extractors[index](pyramid, shapes, patches, keep[index])
        return layers, pyramid

    def _drop_path(self, images: Tensor, noise: Noise | None) -> list[Tensor]:
        """For each extractor, [B] factors for its feed-forward branch."""
        count, rate = len(self.extractors), self.settings.drop_path
        if not self.training:
            return [images.new_ones(images.shape[0])] * count
        noise = noise or Noise.fresh(len(images), count, images.device)
        return list(noise.keep(rate, count).unbind(1))

    @torch.no_grad()
    def _saliency(self, tokens: Tensor, patches: Tensor, extents: Tensor | None) -> Tensor:
        if not self.settings.saliency:
            return tokens.new_full((*patches.shape[:3], 1), 0.5)
        extents = tokens.new_ones(1, 2) if extents is None else extents
        picture = picture_cells(extents, (patches.shape[1], patches.shape[2]))
        return cls_saliency(self.vit.norm(tokens.detach()[:, 0]), patches, picture)

    def _guides(
        self, images: Tensor, last: Tensor, saliency: Tensor, grid: tuple[int, int]
    ) -> dict[str, Tensor]:
        """What the enhancements read. Empty once they are annealed away and nothing trains."""
        if self.annealing.is_zero and not self.training:
            return {}
        summary = last[:, 1:].mean(1) if self.vit.prefix > 1 else last[:, 0]
        guides = {"strength": self.annealing.strength, "saliency": saliency, "summary": summary}
        if self.settings.detail_blocks:
            guides["detail"] = self._detail(images, grid)
        return guides

    def _detail(self, images: Tensor, grid: tuple[int, int]) -> Tensor:
        """[B, H/8, W/8, C], from the four quadrants' passes through the last blocks."""
        tokens, rope = self.vit.embed_quadrants(images)
        for index in range(self.vit.depth - self.settings.detail_blocks, self.vit.depth):
            tokens = self.vit.blocks[index](tokens, rope)
        quadrants = self.vit.patch_map(tokens, grid).unflatten(0, (-1, 2, 2))
        return quadrants.transpose(2, 3).flatten(3, 4).flatten(1, 2)


class Upsample(Block):
    """Adds a 2 x 2 transposed convolution of the stride-8 map to the stride-4 one."""

    def __init__(self, width: int, fine_width: int) -> None:
        super().__init__()
        self.linear = nn.Linear(width, 4 * fine_width)

    def forward(self, coarse: Tensor, fine: Tensor) -> Tensor:
        return fine + unfold(self.linear(coarse))


class ScaleOutput(Block):
    """One output map: the pyramid's level plus the ViT's features, enhanced and normalised."""

    def __init__(self, settings: SageSettings, scale: int, vit_width: int, width: int) -> None:
        super().__init__()
        fine, deepest = scale < 2, scale == SCALES - 1
        self.projection = nn.Identity() if width == vit_width else nn.Linear(vit_width, width)
        self.gate = SaliencyGate() if settings.gate else None
        self.detail = DetailFusion(vit_width, width) if fine and settings.detail_blocks else None
        self.laplacian = None
        if fine and settings.laplacian:
            self.laplacian = Laplacian(settings.laplacian_uses_saliency)
        self.film = RegisterFilm(width) if deepest and settings.film else None
        self.norm = GroupNorm(width)

    def forward(self, prior: Tensor, vit: Tensor, guides: dict[str, Tensor]) -> Tensor:
        shape = prior.shape[1], prior.shape[2]
        residual = resize.bilinear(self.projection(vit), shape)
        if not guides:
            return self.norm(prior + residual)
        strength, saliency = guides["strength"], resize.bilinear(guides["saliency"], shape)
        if self.gate is not None:
            residual = self.gate(residual, saliency, strength)
        features = prior + residual
        if self.detail is not None:
            features = self.detail(features, guides["detail"], strength)
        if self.laplacian is not None:
            features = self.laplacian(features, saliency, strength)
        if self.film is not None:
            features = self.film(features, guides["summary"], strength)
        return self.norm(features)
