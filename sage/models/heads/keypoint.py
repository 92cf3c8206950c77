"""Top-down pose estimation: one heatmap a keypoint, at a quarter of the crop's size."""

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveFloat
from torch import Tensor, nn

from sage.data.batch import Batch
from sage.data.sample import Classes
from sage.models.backbone import Backbone, Features
from sage.models.heads.base import Head
from sage.models.layers import Block, channels_first, conv_unit
from sage.models.noise import Noise
from sage.ops import resize
from sage.settings import Settings


class KeypointSettings(Settings):
    width: int = Field(default=256, ge=8, le=1024, multiple_of=8)
    sigma: PositiveFloat = 2.0
    """The spread of a target's peak, in heatmap cells."""


class KeypointHead(Head):
    settings_type = KeypointSettings

    def __init__(self, settings: KeypointSettings, backbone: Backbone, classes: Classes) -> None:
        super().__init__(settings, backbone, classes)
        self.sigma = settings.sigma
        self.heatmaps = Heatmaps(backbone.widths, settings.width, len(classes.keypoints))
        self.row_names = {"heatmaps.output": classes.keypoints}

    def forward(self, features: Features, batch: Batch, noise: Noise) -> tuple[Tensor, None]:
        return self.heatmaps(features.maps), None

    def loss(
        self, state: Tensor, solution: Tensor | None, batch: Batch, totals: Tensor
    ) -> dict[str, Tensor]:
        """The squared error, summed over a heatmap and averaged over keypoints and crops."""
        points, weights = batch["keypoints"].split([2, 1], -1)
        errors = (state - peaks(points, (state.shape[2], state.shape[3]), self.sigma)).square()
        return {"heatmap": (errors.sum((2, 3)) * weights[..., 0]).mean(1).sum() / totals[0]}

    def predict(self, features: Features, batch: Batch) -> dict[str, Tensor]:
        """`keypoints`, [B, K, 3]: x and y in fractions of the crop, and the peak's height."""
        heatmaps = self.heatmaps(features.maps)
        with torch.autocast(heatmaps.device.type, enabled=False):
            return {"keypoints": locate(heatmaps, self.sigma)}


class Heatmaps(Block):
    def __init__(self, widths: tuple[int, ...], width: int, keypoints: int) -> None:
        super().__init__()
        self.inputs = nn.ModuleList(nn.Linear(channels, width) for channels in widths)
        self.mix = nn.Sequential(*(conv_unit(width, width, "group") for _ in range(2)))
        self.output = nn.Linear(width, keypoints)
        nn.init.normal_(self.output.weight, std=0.001)
        nn.init.zeros_(self.output.bias)

    def forward(self, maps: list[Tensor]) -> Tensor:
        """[B, K, H/4, W/4] float32."""
        shape = maps[0].shape[1], maps[0].shape[2]
        levels = zip(self.inputs, maps, strict=True)
        total = sum(resize.bilinear(project(level), shape) for project, level in levels)
        return channels_first(self.output(self.mix(total))).float()


def peaks(points: Tensor, shape: tuple[int, int], sigma: float) -> Tensor:
    """[..., H, W] Gaussians at [..., 2] fractions of the map. Centres are never rounded."""
    rows = _bell(points[..., 1:] * shape[0] - 0.5, shape[0], sigma)
    columns = _bell(points[..., :1] * shape[1] - 0.5, shape[1], sigma)
    return rows[..., :, None] * columns[..., None, :]


def locate(heatmaps: Tensor, sigma: float) -> Tensor:
    """The inverse of `peaks`: the highest cell, and a Newton step on the blurred map's log."""
    height, width = heatmaps.shape[-2:]
    confidence, cell = heatmaps.flatten(-2).max(-1)
    row, column = cell // width, cell % width

    # Blurred only where it is needed: at the 3 x 3 cells around the highest.
    around = torch.arange(-1, 2, device=cell.device)
    down = _bell((row[..., None] + around)[..., None], height, sigma)
    across = _bell((column[..., None] + around)[..., None], width, sigma)
    log = (down @ F.relu(heatmaps) @ across.mT).clamp(min=1e-6).log()
    dx, dy = (log[..., 1, 2] - log[..., 1, 0]) / 2, (log[..., 2, 1] - log[..., 0, 1]) / 2
    dxx = log[..., 1, 2] - 2 * log[..., 1, 1] + log[..., 1, 0]
    dyy = log[..., 2, 1] - 2 * log[..., 1, 1] + log[..., 0, 1]
    dxy = (log[..., 2, 2] - log[..., 2, 0] - log[..., 0, 2] + log[..., 0, 0]) / 4

    determinant = dxx * dyy - dxy.square()
    is_peak = (dxx < 0) & (determinant > 1e-8)
    step = torch.stack([dxy * dy - dyy * dx, dxy * dx - dxx * dy]) / determinant.clamp(min=1e-8)
    x, y = step.clamp(-1, 1) * is_peak
    return torch.stack([(column + x + 0.5) / width, (row + y + 0.5) / height, confidence], -1)


def _bell(centres: Tensor, cells: int, sigma: float) -> Tensor:
    distances = torch.arange(cells, device=centres.device) - centres
    return (distances.square() / (-2 * sigma**2)).exp()
