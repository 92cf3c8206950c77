import json

import numpy as np
import pytest
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from shapely import Polygon
from torchmetrics.functional.classification import multiclass_jaccard_index
from torchmetrics.functional.detection import panoptic_quality

from sage.data.sample import Classes, Objects, Sample
from sage.metrics.coco import KEYPOINT_STATISTICS
from sage.metrics.panoptic import panoptic_metrics, tally
from sage.metrics.pixels import confusion, pixel_metrics
from sage.metrics.rotated import rotated_metrics
from sage.ops.rotated import corners
from sage.tasks import get_task


def test_miou_agrees_with_torchmetrics():
    truth = torch.randint(-1, 5, (3, 20, 30))
    guess = torch.where(
        torch.rand(3, 20, 30) < 0.6, truth.clamp(min=0), torch.randint(0, 6, (3, 20, 30))
    )
    parts = [confusion(t.numpy(), g.numpy(), 7) for t, g in zip(truth, guess, strict=True)]
    expected = multiclass_jaccard_index(guess, truth, 7, ignore_index=-1)
    assert pixel_metrics(parts, "abcdefg")["miou"] == pytest.approx(expected.item())


def test_pixels_are_counted_exactly_past_float32s_range():
    parts = [(np.array([0]), np.array([2**25 + 1])), (np.array([1]), np.array([1]))]
    assert pixel_metrics(parts, "ab")["pixel_accuracy"] == (2**25 + 1) / (2**25 + 2)


def test_pq_agrees_with_torchmetrics():
    rng, labels, tallies, pairs = np.random.default_rng(0), np.array([0, 0, 1, 1, 2, 3]), [], []
    for _ in range(6):
        truth = rng.integers(-1, 6, (4, 4)).repeat(8, 0).repeat(8, 1)
        guess = np.roll(truth, rng.integers(0, 4, 2), (0, 1))
        guess = np.where(guess < 0, rng.integers(0, 6), guess)
        tallies.append(tally(truth, labels, np.zeros(6, bool), guess, labels, 4))
        pairs.append([np.dstack([np.append(labels, 99)[m], m + 1]) for m in (guess, truth)])
    guesses, truths = torch.from_numpy(np.array(pairs)).unbind(1)
    expected = panoptic_quality(guesses, truths, {0, 1}, {2, 3}, return_sq_and_rq=True)
    found = panoptic_metrics(tallies, Classes(tuple("abcd"), (0, 1, 2, 3), stuff=(2, 3)))
    assert [found[name] for name in ("pq", "sq", "rq")] == pytest.approx(expected.tolist())
    assert 0.1 < found["pq"] < 0.9


def test_a_crowd_is_not_missed_and_excuses_a_guess_of_its_class():
    truth, guess = np.array([[0, 0, 0, 0]]), np.array([[0, 0, 1, 1]])
    counts = tally(truth, np.array([0]), np.array([True]), guess, np.array([0, 1]), 2)
    assert counts.tolist() == [[0, 0], [0, 0], [0, 1], [0, 0]]


def test_keypoint_ap_agrees_with_pycocotools(real_data, tmp_path):
    truth = real_data / "coco_mini/annotations/person_keypoints_val2017.json"
    labels, rng = COCO(truth), np.random.default_rng(0)
    results = [
        {
            "image_id": entry["image_id"],
            "category_id": 1,
            "keypoints": (entry["keypoints"] + rng.normal(0, 3, 51)).tolist(),
            "score": rng.random(),
        }
        for entry in list(labels.anns.values()) * 2
    ]
    (tmp_path / "results.json").write_text(json.dumps(results))
    found = get_task("keypoint").score_files(truth, tmp_path / "results.json")
    reference = COCOeval(labels, labels.loadRes(results), "keypoints")
    reference.evaluate(), reference.accumulate(), reference.summarize()
    assert [found[f"keypoint_{name}"] for name in KEYPOINT_STATISTICS] == pytest.approx(
        reference.stats
    )
    assert 0.1 < found["keypoint_ap"] < 0.9


def plain_ap(samples, found, label):
    guesses = [
        (g.scores[i], key, g.corners[i])
        for key, g in found.items()
        for i in np.flatnonzero(g.labels == label)
    ]
    wanted = sum((~s.objects.crowd & (s.objects.labels == label)).sum() for s in samples)
    taken, right, counted, curve = set(), 0, 0, []
    for _, key, points in sorted(guesses, key=lambda guess: -guess[0]):
        truth, guess = samples[key].objects, Polygon(points)
        rows = np.flatnonzero(truth.labels == label)
        shapes = [Polygon(truth.corners[row]) for row in rows]
        iou, row = max(
            ((guess & s).area / (guess | s).area, row) for s, row in zip(shapes, rows, strict=True)
        )
        if iou >= 0.5 and truth.crowd[row]:
            continue
        counted += 1
        if iou >= 0.5 and (key, row) not in taken:
            taken.add((key, row))
            right += 1
        curve.append((right / wanted, right / counted))
    return np.mean([max([p for r, p in curve if r >= t / 10], default=0) for t in range(11)])


def test_rotated_ap_agrees_with_a_plain_loop():
    samples, found, labels = [], {}, np.arange(10) % 2
    for key in range(4):
        boxes = torch.rand(10, 5).double() * torch.tensor([100, 100, 20, 10, 1]) + 8
        samples.append(
            Sample(None, key, objects=Objects.from_corners(corners(boxes).numpy(), labels))
        )
        samples[-1].objects.crowd = np.arange(10) < 2
        noisy = boxes.repeat(2, 1) + torch.randn(20, 5) * torch.tensor([2, 2, 2, 2, 0.05])
        found[key] = Objects.from_corners(corners(noisy).numpy(), np.tile(labels, 2))
        found[key].scores = torch.rand(20).numpy()
    expected = np.mean([plain_ap(samples, found, label) for label in (0, 1)])
    assert rotated_metrics(samples, found, "abc")["rotated_ap50"] == pytest.approx(expected)
    assert 0.2 < expected < 0.9
