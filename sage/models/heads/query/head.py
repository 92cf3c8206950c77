"""The query head: its parts, joined for training and for prediction."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from sage.data.batch import Batch
from sage.data.sample import Classes
from sage.models.backbone import Backbone, Features
from sage.models.heads.base import Head
from sage.models.heads.query import geometry
from sage.models.heads.query.classification import NO_OBJECT_WEIGHT
from sage.models.heads.query.decoder import Decoder, Queries, Readout
from sage.models.heads.query.denoising import Copies, Denoising, lay_out, visibility
from sage.models.heads.query.loss import OVERSAMPLING, PROBES, Losses, Pairs
from sage.models.heads.query.matcher import Costs
from sage.models.heads.query.outputs import Outputs
from sage.models.heads.query.pixel_decoder import PixelDecoder
from sage.models.heads.query.points import Points, sample_points, spread_points
from sage.models.heads.query.selection import LearnedQueries, Selection
from sage.models.heads.query.settings import QuerySettings
from sage.models.layers import Scheduled
from sage.models.noise import Noise
from sage.ops.assignment import UNMATCHED, assign
from sage.ops.grids import picture_cells, take


@dataclass
class State:
    """What `forward` hands to `loss`. The Q ordinary queries come before the denoising ones."""

    outputs: Outputs
    valid: Tensor  # [B, Q]
    copies: Copies
    drift: Tensor  # [B, Q]: 1 - the cosine between a query's first and last content
    points: Points | None = None
    probes: Points | None = None


class QueryHead(Head, Scheduled):
    settings_type = QuerySettings
    blend: Tensor

    def __init__(self, settings: QuerySettings, backbone: Backbone, classes: Classes) -> None:
        super().__init__(settings, backbone, classes)
        self.settings = settings
        self.pixel_decoder = PixelDecoder(settings, backbone.widths)
        self.selection = LearnedQueries(settings) if settings.softmax else Selection(settings)
        self.denoising = Denoising(settings, len(classes)) if settings.denoising else None
        self.decoder = Decoder(settings)
        self.readout = Readout(settings, len(classes))
        self.costs = Costs(settings.loss, self.readout.scoring)
        self.losses = Losses(settings.loss, self.readout.scoring)
        self.register_buffer("blend", torch.zeros(()), persistent=False)
        self.row_names = dict.fromkeys(("readout.classes", "denoising.labels"), classes.names)

    def set_progress(self, progress: float) -> None:
        self.blend.fill_(self.settings.loss.blend(progress))

    def curves(self) -> dict[str, Callable[[float], float]]:
        blends = self.settings.loss.vfl and not self.settings.softmax
        return {"focal to VFL": self.settings.loss.blend} if blends else {}

    def counts(self, batch: Batch) -> list[float]:
        """The objects, and the sum of the class loss's weights."""
        objects = batch["valid"].numpy().sum()
        if not self.settings.softmax:
            return [objects, objects]
        unmatched = len(batch["valid"]) * self.settings.queries - objects
        return [objects, objects + NO_OBJECT_WEIGHT * unmatched]

    def forward(self, features: Features, batch: Batch, noise: Noise) -> tuple[State, Tensor]:
        memory, shapes, pixels = self.pixel_decoder(features.maps)
        tokens, queries = self.selection(
            memory, shapes, features.saliency, pixels, batch["extents"], self.readout
        )
        valid, count = queries.valid, queries.valid.shape[1]
        if self.denoising is None:
            copies = lay_out(batch["valid"], 0)
        else:
            noisy, copies = self.denoising(batch, noise)
            # The selection's output gets these slots too, to stack with the rest; they weigh 0.
            tokens, queries = tokens and _join(tokens, noisy), _join(queries, noisy)
        visible = visibility(F.pad(copies.groups, (count, 0)), queries.valid)
        contents, boxes = self.decoder(queries, visible, memory, shapes, self.readout)

        first, last = contents[:, 0, :count].detach(), contents[:, -1, :count]
        if tokens is not None:
            contents = torch.cat([tokens.content[:, None], contents], 1)
            boxes = torch.cat([tokens.boxes[:, None], boxes], 1)
        outputs = self._read(contents, boxes)
        state = State(outputs, valid, copies, 1 - F.cosine_similarity(first, last, dim=-1))
        shared = None
        if pixels is not None:
            shifts, wanted = noise.uniform(3, 2), self.settings.loss.points
            state.points = sample_points(pixels, batch, OVERSAMPLING * wanted, shifts[:, 0])
            state.probes = spread_points(pixels.detach(), batch, PROBES, shifts[:, 1])
            shared = sample_points(pixels.detach(), batch, wanted, shifts[:, 2])
        with torch.no_grad():
            ordinary = outputs.queries(slice(count))
            return state, self.costs(ordinary, valid, batch["labels"], batch["boxes"], shared)

    def solve(self, request: np.ndarray, batch: Batch) -> np.ndarray:
        return assign(request, batch["valid"].numpy().sum(1))

    def loss(
        self, state: State, solution: Tensor | None, batch: Batch, totals: Tensor
    ) -> dict[str, Tensor]:
        assert solution is not None
        settings, copies = self.settings.loss, state.copies
        images, outputs, slots = solution.shape
        valid = state.valid[:, None].expand(-1, outputs, -1)
        chosen = solution.clamp(min=0)
        matched = (solution != UNMATCHED) & valid.gather(2, chosen)

        def numbers(start: int, stop: int, *leading: int) -> Tensor:
            return torch.arange(start, stop, device=solution.device).expand(*leading, -1)

        decoded = (numbers(0, outputs) >= outputs - 1 - self.settings.decoder_layers)[:, None]
        denoising = copies.weights[:, None] * decoded
        count, total = valid.shape[2], state.outputs.boxes.shape[2]
        pairs = Pairs(
            queries=torch.cat([chosen, numbers(count, total, images, outputs)], 2),
            objects=torch.cat([numbers(0, slots, images), copies.objects], 1),
            weights=torch.cat([matched.float(), denoising], 2),
        )
        losses = self.losses(
            state.outputs,
            torch.cat([valid.float(), denoising], 2),
            pairs,
            batch["labels"],
            batch["boxes"],
            self.blend * settings.vfl,
            state.points,
            state.probes,
        )
        if not self.settings.softmax:
            drift = (state.drift.gather(1, chosen[:, -1]) * matched[:, -1]).sum()
            losses["consistency"] = settings.consistency * self.blend * drift
        return {name: term / totals[int(name == "class")] for name, term in losses.items()}

    def predict(self, features: Features, batch: Batch) -> dict[str, Tensor]:
        """The best (query, class) pairs: `scores`, `labels`, and `boxes` in fractions of the
        canvas; or, with `per_query`, every query's `chances`. With either, if the head has masks,
        `masks`: [B, N, H/4, W/4] logits. `mask_scores` count their quality too."""
        memory, shapes, pixels = self.pixel_decoder(features.maps)
        _, queries = self.selection(
            memory, shapes, features.saliency, pixels, batch["extents"], self.readout
        )
        visible = visibility(torch.zeros_like(queries.valid, dtype=torch.int32), queries.valid)
        contents, boxes = self.decoder(queries, visible, memory, shapes, self.readout)
        last = self._read(contents[:, -1], boxes[:, -1])

        chances = self.readout.scoring.chances(last.logits) * queries.valid[..., None]
        embeddings = last.embeddings
        if self.settings.per_query:
            found = {"chances": chances}
        else:
            _, count, classes = chances.shape
            wanted = self.settings.detections or max(count, 100)
            scores, best = chances.flatten(1).topk(min(wanted, count * classes))
            chosen = best // classes
            found = {"scores": scores, "labels": best % classes, "boxes": take(last.boxes, chosen)}
            if self.settings.suppression:
                found["scores"] = scores * _novelty(
                    found["boxes"], found["labels"], self.settings.suppression
                )
            embeddings = None if embeddings is None else take(embeddings, chosen)
        if pixels is not None and embeddings is not None:
            logits = embeddings @ pixels.flatten(1, 2).mT
            found["masks"] = logits.unflatten(-1, pixels.shape[1:3])
            if not self.settings.per_query:
                found["mask_scores"] = found["scores"] * _quality(found["masks"], batch["extents"])
        return found

    def _read(self, contents: Tensor, boxes: Tensor) -> Outputs:
        normed = self.readout.norm(contents)
        embeddings = None if self.readout.mask is None else self.readout.mask(normed)
        return Outputs(self.readout.logits(normed), boxes, embeddings)


def _quality(logits: Tensor, extents: Tensor) -> Tensor:
    """The mean probability inside each of [B, N, H, W] masks."""
    picture = picture_cells(extents, (logits.shape[2], logits.shape[3]))
    inside = ((logits > 0) & picture[:, None]).to(logits.dtype)
    total, count = (t.sum((2, 3), dtype=torch.float32) for t in (logits.sigmoid() * inside, inside))
    return total / count.clamp(min=1)


def _novelty(boxes: Tensor, labels: Tensor, strength: float) -> Tensor:
    """[B, N] for boxes that come best first: near 0 for one that repeats a better one of its class.

    This is Matrix NMS (SOLOv2), which needs no loop. A box that is itself a repeat counts less.
    """
    rank = torch.arange(labels.shape[1], device=labels.device)
    rivals = (labels[:, :, None] == labels[:, None]) & (rank[:, None] < rank)
    overlap = (geometry.iou(boxes[:, :, None], boxes[:, None]) * rivals).square()
    return (strength * (overlap.amax(1)[:, :, None] - overlap).amin(1)).exp()


def _join(first: Queries, second: Queries) -> Queries:
    pairs = zip(vars(first).values(), vars(second).values(), strict=True)
    return Queries(*(torch.cat(pair, 1) for pair in pairs))
