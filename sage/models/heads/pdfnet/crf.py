"""CRFbp: a dense CRF, run only on the tiles where a prediction is unsure or speckled."""

import torch
import torch.nn.functional as F
from torch import Tensor

TILE, MARGIN, ITERATIONS = 32, 8, 5
SPATIAL_WEIGHT, SPATIAL_SPREAD = 3, 3
BILATERAL_WEIGHT, BILATERAL_SPREAD, COLOUR_SPREAD = 5, 60, 5
_SIDE = TILE + 2 * MARGIN


def refine(chances: Tensor, images: Tensor) -> Tensor:
    """[B, H, W] chances, guided by [B, H, W, 3] images of 0 to 255. Sides are multiples of 32."""
    positive = (chances > 0.5).float()[:, None]
    majority = F.avg_pool2d(positive, 5, 1, 2, count_include_pad=False) > 0.5
    discrete = ((chances > 0.1) & (chances < 0.9)) | (majority != positive)[:, 0]

    layers = torch.cat(
        [chances[..., None], torch.ones_like(chances)[..., None], images.float()], -1
    )
    patches = F.pad(layers, (0, 0, *[MARGIN] * 4)).unfold(1, _SIDE, TILE).unfold(2, _SIDE, TILE)
    tiles, wanted = _tiles(chances).clone(), _tiles(discrete).flatten(3).any(3)
    if len(chosen := patches[wanted].flatten(2)):
        # A patch's kernel is 21 MB, which a CPU's cache just holds.
        parts = [_mean_field(part) for part in chosen.split(1 if chances.is_cpu else 32)]
        tiles[wanted] = torch.cat(parts).view(-1, _SIDE, _SIDE)[:, MARGIN:-MARGIN, MARGIN:-MARGIN]
    return torch.where(discrete, tiles.transpose(2, 3).reshape(chances.shape), chances)


def _tiles(maps: Tensor) -> Tensor:
    """[B, rows, columns, TILE, TILE]."""
    return maps.unflatten(1, (-1, TILE)).unflatten(3, (-1, TILE)).transpose(2, 3)


def _mean_field(patches: Tensor) -> Tensor:
    """[N, 5, pixels] of chance, whether in the image, and colour, to [N, pixels] chances."""
    chances, inside, colours = patches.mT.split([1, 1, 3], -1)
    line = torch.arange(_SIDE, device=patches.device).float()
    places = torch.stack(torch.meshgrid(line, line, indexing="ij"), -1).flatten(0, 1)
    nearness = places.expand(len(patches), -1, -1) / BILATERAL_SPREAD
    exponents = _half_distances(torch.cat([nearness, colours / COLOUR_SPREAD], -1))
    bilateral = exponents.clamp_(-50, 0).exp_()  # lower would give denormals, which are slow
    bilateral.diagonal(0, 1, 2).zero_()
    blur = ((line[:, None] - line).square() / (-2 * SPATIAL_SPREAD**2)).exp()

    def messages(votes: Tensor) -> Tensor:
        near = (blur @ votes.view(-1, _SIDE, _SIDE) @ blur).view_as(votes) - votes
        return torch.cat([near, bilateral @ votes], -1)

    scale = chances.new_tensor([SPATIAL_WEIGHT, BILATERAL_WEIGHT]) / (
        messages(inside.contiguous()) + 1e-8
    )
    belief = chances.clamp(0.01, 0.99)
    unary = belief.logit()
    for _ in range(ITERATIONS):
        belief = (
            unary + (scale * messages((2 * belief - 1) * inside)).sum(-1, keepdim=True)
        ).sigmoid()
    return belief[..., 0]


def _half_distances(features: Tensor) -> Tensor:
    """[N, pixels, pixels]: minus half the squared distances, as one matrix product."""
    # Large terms cancel here, which takes centred features and all of float32's digits.
    features = features - features.mean(1, keepdim=True)
    half_square, one = (
        features.square().sum(-1, keepdim=True) / -2,
        torch.ones_like(features[..., :1]),
    )
    precision = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("highest")
    try:
        return (
            torch.cat([features, half_square, one], -1)
            @ torch.cat([features, one, half_square], -1).mT
        )
    finally:
        torch.set_float32_matmul_precision(precision)
