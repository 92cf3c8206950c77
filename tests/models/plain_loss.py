"""The query head's matching and loss, written plainly: one output and one image at a time."""

from collections import Counter

import torch
import torch.nn.functional as F
from scipy.optimize import linear_sum_assignment
from torchvision.ops import box_convert, box_iou, generalized_box_iou, sigmoid_focal_loss

WEIGHTS = {"class": 4, "box": 5, "overlap": 2, "mask": 5, "dice": 5}


def corners(boxes):
    return box_convert(boxes, "cxcywh", "xyxy")


def entropy_and_dice(logits, target, weights, points):
    weights = weights / weights.sum() * points
    entropy = F.binary_cross_entropy_with_logits(logits, target, weights, reduction="sum") / points
    chance = logits.sigmoid()
    overlap, sizes = (weights * chance * target).sum(), (weights * (chance + target)).sum()
    return entropy, 1 - (2 * overlap + 1) / (sizes + 1)


def costs(outputs, batch, shared, image, output, queries, points):
    count = int(batch["valid"][image].sum())
    chance = outputs.logits[image, output, queries][:, batch["labels"][image, :count]].sigmoid()
    guesses, truths = outputs.boxes[image, output, queries], batch["boxes"][image, :count]
    total = 4 * (0.25 * (1 - chance) ** 2 * -chance.log() - 0.75 * chance**2 * -(1 - chance).log())
    total += 5 * torch.cdist(guesses, truths, p=1)
    total += 2 * (1 - generalized_box_iou(corners(guesses), corners(truths)))
    for row, query in enumerate(queries if shared else ()):
        logits = shared.features[image] @ outputs.embeddings[image, output, query]
        for slot in range(count):
            target = shared.targets[image, slot] / 255
            total[row, slot] += 5 * sum(
                entropy_and_dice(logits, target, shared.weights[image], points)
            )
    return total.T


def losses(state, batch, shared, blend, points):
    sums, outputs = Counter(), state.outputs
    ordinary, last = state.valid.shape[1], outputs.logits.shape[1] - 1
    for image, valid in enumerate(state.valid):
        queries, count = valid.nonzero()[:, 0], int(batch["valid"][image].sum())
        groups = (outputs.logits.shape[2] - ordinary) // count if count else 0
        for output in range(last + 1):
            with torch.no_grad():
                table = costs(outputs, batch, shared, image, output, queries, points)
            slots, rows = map(torch.as_tensor, linear_sum_assignment(table))
            sets = [(queries, rows, slots, 1)]
            for group in range(groups if output else 0):
                own = torch.arange(count)
                sets.append((ordinary + group * count + own, own, own, 1 / groups))
            for *members, weight in sets:
                for name, term in one_set(
                    state, batch, image, output, *members, blend, points
                ).items():
                    sums[name] += WEIGHTS[name] * weight * term
        sums["consistency"] += 0.1 * blend * state.drift[image, queries[rows]].sum()
    return {name: term / batch["valid"].sum().clamp(min=1) for name, term in sums.items()}


def one_set(state, batch, image, output, queries, rows, slots, blend, points):
    """The terms for one set of queries, of which `rows` are matched to the objects in `slots`."""
    logits = state.outputs.logits[image, output, queries]
    guesses, truths = (
        state.outputs.boxes[image, output, queries[rows]],
        batch["boxes"][image, slots],
    )
    hard, soft = torch.zeros_like(logits), torch.zeros_like(logits)
    hard[rows, batch["labels"][image, slots]] = 1
    iou = box_iou(corners(guesses), corners(truths)).diag().detach()
    soft[rows, batch["labels"][image, slots]] = iou
    weight = soft + (1 - hard) * 0.75 * logits.sigmoid().detach() ** 2
    varifocal = F.binary_cross_entropy_with_logits(logits, soft, weight, reduction="sum")
    focal = sigmoid_focal_loss(logits, hard, 0.25, 2, "sum")
    terms = Counter()
    terms["class"] = (1 - blend) * focal + blend * varifocal
    terms["box"] = F.l1_loss(guesses, truths, reduction="sum")
    terms["overlap"] = (1 - generalized_box_iou(corners(guesses), corners(truths)).diag()).sum()
    for query, slot in zip(queries[rows], slots, strict=True) if state.points else ():
        embedding = state.outputs.embeddings[image, output, query]
        mask = state.points.features[image] @ embedding
        probes = (state.probes.features[image] @ embedding).abs().sort().values
        uncertain = mask.abs() <= probes[len(probes) // 4 - 1] + 1e-6
        shares = state.points.weights[image] * (0.25 + 0.75 * uncertain / 0.25)
        target = state.points.targets[image, slot] / 255
        entropy, dice = entropy_and_dice(mask, target, shares, points)
        terms["mask"] += entropy
        terms["dice"] += dice
    return terms
