"""SAF-SD's decoder, its self-distillation, and its three-part loss."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sage.data.batch import Batch
from sage.data.sample import Classes
from sage.models.backbone import Backbone, Features
from sage.models.heads.base import Head
from sage.models.heads.saf_sd import teacher
from sage.models.heads.saf_sd.branches import Branches
from sage.models.heads.saf_sd.judges import Judges
from sage.models.heads.saf_sd.settings import SafSdSettings
from sage.models.layers import Block, conv_unit, resized_like
from sage.models.noise import Noise
from sage.ops import resize


@dataclass
class Lesson:
    """Maps are [B, H/4, W/4, n] float32."""

    branches: Tensor  # the five branches' logits
    knowledge: Tensor  # the mean of the accepted masks
    importance: Tensor
    usable: Tensor  # [B]: whether any mask was accepted
    shares: dict[str, Tensor]  # [B]: the share of the masks in each region


class SafSdHead(Head):
    settings_type = SafSdSettings

    def __init__(self, settings: SafSdSettings, backbone: Backbone, classes: Classes) -> None:
        super().__init__(settings, backbone, classes)
        self.settings = settings
        self.decoder = PlainDecoder(backbone.widths, settings.width, settings.norm)
        if settings.distillation:
            self.training_only = nn.ModuleDict({"branches": Branches(settings)})
            if settings.judges:
                self.training_only["judges"] = Judges(settings.attention_layers)

    def start(self, backbone: Backbone) -> None:
        if self.settings.distillation and self.settings.judges:
            self.training_only["judges"].build(pretrained=True)

    def forward(self, features: Features, batch: Batch, noise: Noise) -> tuple[tuple, None]:
        levels, logits = self.decoder(features.maps)
        if self.training_only is None:
            return (logits, None), None
        truth = resized_like(batch["mask"][..., None] / 255, logits).float()
        branches = self.training_only["branches"](levels, noise)
        return (logits, self._teach(features, branches, logits, truth)), None

    def loss(
        self, state: tuple, solution: Tensor | None, batch: Batch, totals: Tensor
    ) -> dict[str, Tensor]:
        (logits, lesson), mask = state, batch["mask"][..., None] / 255
        terms = {"main": _entropy(resized_like(logits, mask).float(), mask)}
        if lesson is not None:
            truth, target = resized_like(mask, logits).float(), lesson.knowledge * lesson.importance
            students = torch.cat([logits, lesson.branches[..., 1:]], -1)
            divergence = _entropy(students, target) - _entropy(target.logit(1e-6), target)
            terms["branches"] = self.settings.branch_weight * _entropy(lesson.branches, truth)
            terms["teacher"] = self.settings.teacher_weight * divergence * lesson.usable
            terms |= {f"masks/{region}": share for region, share in lesson.shares.items()}
        return {name: term.sum() / totals[0] for name, term in terms.items()}

    def predict(self, features: Features, batch: Batch) -> dict[str, Tensor]:
        """`chances`, [B, H, W]."""
        logits = resized_like(self.decoder(features.maps)[1], features.images)
        return {"chances": logits[..., 0].float().sigmoid()}

    def explain(self, features: Features) -> dict[str, Tensor]:
        """With no label at hand, the masks are judged against the model's own prediction."""
        if self.training_only is None:
            return {}
        levels, logits = self.decoder(features.maps)
        branches = self.training_only["branches"](levels, None)
        lesson = self._teach(features, branches, logits, (logits > 0).float())
        return {"knowledge": lesson.knowledge, "importance": lesson.importance}

    def _teach(self, features: Features, branches: Tensor, logits: Tensor, truth: Tensor) -> Lesson:
        with torch.no_grad():
            masks = branches.sigmoid()
            knowledge, usable, shares = masks[..., :1], masks.new_ones(len(masks)), {}
            if self.settings.s3wm:
                knowledge, usable, shares = self._filter(features, masks, logits.sigmoid(), truth)
            importance = torch.ones_like(knowledge)
            if self.settings.attention_fusion:
                importance = self._importance(features, knowledge)
        return Lesson(branches, knowledge, importance, usable, shares)

    def _importance(self, features: Features, knowledge: Tensor) -> Tensor:
        relations = None
        if self.settings.judges:
            relations = self.training_only["judges"].relations(features.images)
        with torch.autocast(knowledge.device.type, enabled=False):
            if relations is None:
                relations = teacher.token_relations(features.maps[2])
            return teacher.importance(relations, knowledge)

    def _filter(self, features: Features, masks: Tensor, whole: Tensor, truth: Tensor) -> tuple:
        """S3WM. Each mask stands for its cluster's mean, and a cluster counts once."""
        settings, images = self.settings, len(masks)
        if settings.judges:
            marks = self.training_only["judges"].features(_masked(features.images, masks))
            marks = marks.unflatten(0, (images, -1))
        else:
            marks = _rows(resize.bilinear(masks, (24, 24)))
        with torch.autocast(masks.device.type, enabled=False):
            together = teacher.cluster(marks.float(), settings.merge_below)
            weights = 1 / together.sum(-1)
            judged = masks = masks @ (together * weights[:, None])[:, None]
        if settings.literal:
            judged = self._predict_again(features, _masked(features.images, masks))
            judged = judged.unflatten(0, (images, -1))[..., 0].movedim(1, -1)
        regions = teacher.decide(_rows(judged), _rows(whole), _rows(truth), settings)
        accepted = weights * (regions["positive"] | regions["rescued"])
        share = accepted / accepted.sum(1, keepdim=True).clamp(min=1e-6)
        shares = {
            name: (weights * inside).sum(1) / weights.sum(1) for name, inside in regions.items()
        }
        return (masks * share[:, None, None]).sum(-1, keepdim=True), accepted.sum(1) > 0, shares

    def _predict_again(self, features: Features, images: Tensor) -> Tensor:
        """As in evaluation, so that no running statistic sees a masked image."""
        parts, training = (features.backbone, self.decoder), self.training
        for part in parts:
            part.eval()
        try:
            return self.decoder(features.backbone(images).maps)[1].sigmoid()
        finally:
            for part in parts:
                part.train(training)


class PlainDecoder(Block):
    def __init__(self, widths: tuple[int, ...], width: int, norm: str) -> None:
        super().__init__()
        self.inputs = nn.ModuleList(conv_unit(inputs, width, norm, kernel=1) for inputs in widths)
        self.fuse = conv_unit(len(widths) * width, width, norm)
        self.output = nn.Linear(width, 1)  # a softmax of two classes is a sigmoid of one

    def forward(self, maps: list[Tensor]) -> tuple[list[Tensor], Tensor]:
        """The fused map followed by the four levels, and [B, H/4, W/4, 1] float32 logits."""
        levels = [unit(level) for unit, level in zip(self.inputs, maps, strict=True)]
        fused = self.fuse(torch.cat([resized_like(level, levels[0]) for level in levels], -1))
        return [fused, *levels], self.output(fused).float()


def _entropy(logits: Tensor, target: Tensor) -> Tensor:
    return (F.softplus(logits) - logits * target).mean((1, 2, 3))


def _rows(maps: Tensor) -> Tensor:
    return maps.flatten(1, 2).mT


def _masked(images: Tensor, masks: Tensor) -> Tensor:
    """[B * N, H, W, 3]: each image under each of its masks."""
    return (images[:, None] * resized_like(masks, images).movedim(-1, 1)[..., None]).flatten(0, 1)
