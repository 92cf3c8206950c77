"""The decoder: each layer refines every query's content and box."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sage.models.heads.query.classification import Sigmoid, Softmax
from sage.models.heads.query.geometry import encode, move
from sage.models.heads.query.settings import QuerySettings
from sage.models.layers import Block, DeformableAttention, ExactLinear, mlp, zeroed
from sage.ops.grids import Shapes

_PRIOR_PROBABILITY = 0.01


@dataclass
class Queries:
    content: Tensor  # [B, Q, C] float32
    boxes: Tensor  # [B, Q, 4 or 5], in fractions of the canvas: see geometry.py
    valid: Tensor  # [B, Q] bool


class Readout(nn.Module):
    """From a normalised query to its classes, box and mask embedding. All layers share it."""

    def __init__(self, settings: QuerySettings, classes: int) -> None:
        super().__init__()
        width = settings.width
        self.norm = nn.LayerNorm(width)
        self.scoring = Softmax() if settings.softmax else Sigmoid()
        self.classes = ExactLinear(width, classes + settings.softmax)
        if not settings.softmax:
            nn.init.constant_(self.classes.bias, -math.log(1 / _PRIOR_PROBABILITY - 1))
        self.box = mlp(width, width, width, 5 if settings.rotated else 4)
        zeroed(self.box[-1])
        self.mask = mlp(width, width, width, width) if settings.masks else None

    def logits(self, normed: Tensor) -> Tensor:
        """In float32, since bfloat16 would give many queries the same score."""
        return self.classes(normed)


class Decoder(nn.Module):
    def __init__(self, settings: QuerySettings) -> None:
        super().__init__()
        self.place = mlp(
            (3 if settings.rotated else 2) * settings.width, settings.width, settings.width
        )
        self.layers = nn.ModuleList(DecoderLayer(settings) for _ in range(settings.decoder_layers))

    def forward(
        self, queries: Queries, visible: Tensor, memory: Tensor, shapes: Shapes, readout: Readout
    ) -> tuple[Tensor, Tensor]:
        """The contents, [B, 1 + layers, Q, C], and boxes, before and after each layer.

        `visible` is [B, 1, Q, Q]: which queries each one may attend to.
        """
        contents, boxes = [queries.content], [queries.boxes.detach()]
        for layer in self.layers:
            content, box = layer(
                contents[-1], boxes[-1], visible, memory, shapes, self.place, readout
            )
            contents.append(content)
            boxes.append(box)
        stacked, steered = torch.stack(contents, 1), torch.stack(boxes, 1)
        if not torch.is_grad_enabled():
            return stacked, steered
        # The same boxes again with gradients, for all layers at once. Each is built on the one
        # before it, so that a layer's loss also reaches the box that the layer before predicted.
        changes, first = readout.box(readout.norm(stacked[:, 1:])), queries.boxes[:, None]
        before = torch.cat([first, move(steered[:, :-2], changes[:, :-1])], 1)
        return stacked, torch.cat([first, move(before, changes)], 1)


class DecoderLayer(Block):
    def __init__(self, settings: QuerySettings) -> None:
        super().__init__()
        width = settings.width
        self.self_attention = SelfAttention(width, settings.heads)
        self.cross_attention = DeformableAttention(width, settings.heads, settings.levels)
        self.ffn = mlp(width, settings.decoder_ffn, width)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))

    def forward(
        self,
        content: Tensor,
        boxes: Tensor,
        visible: Tensor,
        memory: Tensor,
        shapes: Shapes,
        place: nn.Module,
        readout: Readout,
    ) -> tuple[Tensor, Tensor]:
        """Returns the new content and the new, detached box. The shared modules are arguments so
        that they are compiled with the layer."""
        places = place(encode(boxes, content.shape[-1] // 2))
        content = self.norms[0](content + self.self_attention(content, places, visible))
        read = self.cross_attention(content + places, boxes, memory, shapes)
        content = self.norms[1](content + read)
        content = self.norms[2](content + self.ffn(content))
        with torch.no_grad():
            return content, move(boxes, readout.box(readout.norm(content)))


class SelfAttention(nn.Module):
    """Not `nn.MultiheadAttention`: its float mask would miss an NPU's fused kernel."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query_key = nn.Linear(width, 2 * width)
        self.value = nn.Linear(width, width)
        self.output = nn.Linear(width, width)
        for layer in (self.query_key, self.value, self.output):
            nn.init.xavier_uniform_(layer.weight)
            nn.init.zeros_(layer.bias)

    def forward(self, content: Tensor, places: Tensor, visible: Tensor) -> Tensor:
        parts = (*self.query_key(content + places).chunk(2, -1), self.value(content))
        query, key, value = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
        read = F.scaled_dot_product_attention(query, key, value, visible)
        return self.output(read.transpose(1, 2).flatten(2))
