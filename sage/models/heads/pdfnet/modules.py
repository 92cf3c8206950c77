"""PDFNet's three modules. Maps are [B, H, W, C]."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sage.models.layers import Block, Conv, conv_unit, resized_like, unfold
from sage.ops.deformable import deformable_attention
from sage.ops.grids import cell_centres, cell_sizes


def depthwise(width: int, kernel: int | tuple[int, int], dilation: int = 1) -> Conv:
    return Conv(width, width, kernel=kernel, dilation=dilation, groups=width)


class SelfGuided(Block):
    """Lets each place choose between a small and a large field of view."""

    def __init__(self, inputs: int, width: int, norm: str) -> None:
        super().__init__()
        self.near, self.far = depthwise(inputs, 5), depthwise(inputs, 7, dilation=3)
        self.halves = nn.ModuleList(nn.Linear(inputs, inputs // 2) for _ in range(2))
        self.choice = Conv(2, 2, kernel=7)
        self.attention = nn.Linear(inputs // 2, inputs)
        self.output = nn.Sequential(conv_unit(inputs, inputs, norm), nn.Linear(inputs, width))

    def forward(self, maps: Tensor) -> Tensor:
        near = self.near(maps)
        near, far = self.halves[0](near), self.halves[1](self.far(near))
        both = torch.cat([near, far], -1)
        shares = self.choice(torch.stack([both.mean(-1), both.amax(-1)], -1)).sigmoid()
        attention = self.attention(near * shares[..., :1] + far * shares[..., 1:])
        return self.output(maps + maps * attention)


class DynamicUpsampling(nn.Module):
    """Bilinear upsampling whose sampling places are shifted by learned offsets (DySample)."""

    GROUPS = 4

    def __init__(self, width: int, factor: int) -> None:
        super().__init__()
        self.factor = factor
        self.offsets = nn.Linear(width, factor**2 * self.GROUPS * 2)
        nn.init.normal_(self.offsets.weight, std=0.001)
        nn.init.zeros_(self.offsets.bias)

    def forward(self, maps: Tensor) -> Tensor:
        old = ((maps.shape[1], maps.shape[2]),)
        new = ((maps.shape[1] * self.factor, maps.shape[2] * self.factor),)
        offsets = unfold(self.offsets(maps), self.factor).float().flatten(1, 2)
        cell, centres = cell_sizes(old, maps.device), cell_centres(new, maps.device)
        least, most = ((edge - centres[:, None]) / cell for edge in (cell / 2, 1 - cell / 2))
        offsets = torch.minimum(torch.maximum(0.25 * offsets.unflatten(-1, (-1, 2)), least), most)
        # This is deformable attention with one point, so it runs on that operator's fast forms.
        value = maps.flatten(1, 2).unflatten(-1, (self.GROUPS, -1))
        plan = F.pad(offsets.flatten(2), (0, self.GROUPS))
        sampled = deformable_attention(value, old, centres, plan)
        return sampled.unflatten(1, new[0])


class FeatureAggregation(Block):
    """Fuses the three deepest levels, under cross-shaped attention with feedback."""

    def __init__(self, width: int, norm: str, dynamic: bool, feedback: bool) -> None:
        super().__init__()
        factors = (2, 4) if dynamic else ()
        self.upsampling = nn.ModuleList(DynamicUpsampling(width, factor) for factor in factors)
        self.fuse = conv_unit(3 * width, width, norm)
        self.attention = CrossFeedback(width) if feedback else nn.Identity()

    def forward(self, fine: Tensor, *deeper: Tensor) -> Tensor:
        if self.upsampling:
            enlarged = [up(level) for up, level in zip(self.upsampling, deeper, strict=True)]
        else:
            enlarged = [resized_like(level, fine) for level in deeper]
        return self.attention(self.fuse(torch.cat([fine, *enlarged], -1)))


class CrossFeedback(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.base = depthwise(width, 5)
        self.crosses = nn.ModuleList(
            nn.Sequential(depthwise(width, (1, k)), depthwise(width, (k, 1))) for k in (7, 11, 21)
        )
        self.output = nn.Linear(width, width)

    def forward(self, maps: Tensor) -> Tensor:
        total = feed = base = self.base(maps)
        for cross in self.crosses:
            branch = cross(feed)
            total, feed = total + branch, base + branch
        return maps + maps * self.output(total)


class DifferenceFusion(Block):
    """A graph of four nodes: the detail and the global view of a level and of the one below it."""

    def __init__(
        self, width: int, dilation: int, norm: str, rounds: int, external: bool, internal: bool
    ) -> None:
        super().__init__()
        half, self.rounds = width // 2, rounds
        self.nodes = nn.ModuleList(
            conv_unit(width, half, norm, dilation=d) for d in (1, dilation) * 2
        )
        self.external = Message(half) if external else None
        self.internal = Message(half) if internal else None
        if internal:
            self.gru, self.gain = ConvGru(half), nn.Parameter(torch.zeros(1))
        self.output = conv_unit(4 * half, width, norm)

    def forward(self, low: Tensor, high: Tensor) -> Tensor:
        inputs = (low, low, *[resized_like(high, low)] * 2)
        nodes = torch.stack([node(x) for node, x in zip(self.nodes, inputs, strict=True)])
        nodes = nodes.unflatten(0, (2, 2))  # [level, detail or global, B, H, W, C]
        for _ in range(self.rounds):
            if self.external is not None:
                nodes = nodes + self.external(nodes.flip(0), nodes)
            if self.internal is not None:
                update = self.gru(self.internal(nodes.flip(1), nodes), nodes)
                nodes = torch.addcmul(nodes, update, self.gain.to(nodes.dtype))
        return self.output(nodes.flatten(0, 1).movedim(0, -2).flatten(-2))


class Message(nn.Module):
    """What a node sends: itself, where it differs from the receiver in the right way."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.gate = nn.Linear(width, 1)

    def forward(self, sender: Tensor, receiver: Tensor) -> Tensor:
        return sender * self.gate(sender - receiver).sigmoid()


class ConvGru(nn.Module):
    """With 1 x 1 kernels."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.gates, self.proposal = nn.Linear(2 * width, 2 * width), nn.Linear(2 * width, width)

    def forward(self, message: Tensor, state: Tensor) -> Tensor:
        reset, update = self.gates(torch.cat([message, state], -1)).sigmoid().chunk(2, -1)
        proposal = self.proposal(torch.cat([message, reset * state], -1)).tanh()
        return state + update * (proposal - state)


class PlainFusion(nn.Module):
    """What stands in for `DifferenceFusion` when that is switched off."""

    def __init__(self, width: int, norm: str) -> None:
        super().__init__()
        self.output = conv_unit(2 * width, width, norm)

    def forward(self, low: Tensor, high: Tensor) -> Tensor:
        return self.output(torch.cat([low, resized_like(high, low)], -1))
