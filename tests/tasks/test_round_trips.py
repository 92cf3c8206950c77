"""Labels, made into targets and decoded as if a model had predicted them, come back."""

import json
import re

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from shapely import Polygon

from sage.data.crop import Crop
from sage.data.formats import label_maps
from sage.data.formats.skeletons import mirror_order
from sage.data.images import read_image
from sage.data.sample import Classes, Objects, Sample
from sage.data.warp import ImageSettings, Warp
from sage.models.heads.keypoint import locate, peaks
from sage.tasks import get_task
from sage.tasks.base import Look

seeds = st.integers(0, 10_000)


def perfect_outputs(task, sample, view, classes):
    rows, fixed = task.targets(sample, view, classes)
    outputs = {name: torch.from_numpy(array) for name, array in (rows | fixed).items()}
    if "keypoints" in outputs:
        heatmaps = peaks(outputs["keypoints"][:, :2], (view.canvas[1] // 4, view.canvas[0] // 4), 2)
        return {"keypoints": locate(heatmaps, 2)}
    labels = outputs.get("labels", outputs.get("label"))
    outputs |= {"chances": torch.eye(len(classes))[labels], "scores": torch.ones(labels.shape)}
    if "masks" in outputs:
        outputs["masks"] = (outputs["masks"] / 255).logit(1e-2)
    return outputs


def perfect_prediction(task, settings, sample, classes):
    views = task.views(settings, sample, read_image(sample).shape[1::-1])
    looks = [Look(view, perfect_outputs(task, sample, view, classes)) for view in views]
    return task.decode(looks, sample, classes, 0)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("semantic", ImageSettings(size=512)),
        ("panoptic", ImageSettings(size=512)),
        ("keypoint", ImageSettings(size=128)),
        ("oriented", ImageSettings(size=96)),
        ("classify", ImageSettings(size=96, fit="short")),
    ],
)
def test_perfect_predictions_score_one_in_every_metric(generated, name, settings):
    task = get_task(name)
    dataset = task.read(generated(name))
    samples, classes = dataset.splits["val"], dataset.classes
    found = {
        s.id: task.summarise(s, perfect_prediction(task, settings, s, classes), classes)
        for s in samples
    }
    metrics = task.score(samples, found, classes)
    assert metrics == pytest.approx(dict.fromkeys(metrics, 1)) and task.headline[0] in metrics


@pytest.mark.parametrize("size", [(301, 150), (97, 203), (50, 33)])
def test_sliding_windows_join_without_seams(tmp_path, size):
    rows, columns = np.mgrid[: size[1], : size[0]]
    truth = ((rows // 24 + columns // 40) % 3).astype(np.uint8)
    for name in ("image.png", "mask.png"):
        Image.fromarray(truth).save(tmp_path / name)
    sample = Sample(tmp_path / "image.png", 1, label_map=tmp_path / "mask.png")
    classes, task = Classes(("a", "b", "c"), (0, 1, 2)), get_task("semantic")
    found = perfect_prediction(task, ImageSettings(size=64, fit="none"), sample, classes)
    inner = (rows % 24 > 0) & (rows % 24 < 23) & (columns % 40 > 0) & (columns % 40 < 39)
    assert found.shape == truth.shape and (found == truth)[inner].mean() > 0.998


@given(seeds)
def test_label_maps_follow_the_pixels(seed):
    values = (
        np.random.default_rng(0).integers(0, 3, (6, 10)).repeat(20, 0).repeat(20, 1).astype("u1")
    )
    settings = ImageSettings(size=96, scale=(0.5, 3), vertical_flip=0.5)
    warp = Warp.for_training((200, 120), settings, np.random.default_rng(seed))
    picture = warp.image(np.eye(3, dtype="u1")[values] * 255)[: warp.extent[1], : warp.extent[0]]
    clear = picture.max(-1) > 200
    assert (warp.label_map(values) == picture.argmax(-1))[clear].all()


def test_ignored_pixels_are_no_target(tmp_path):
    values = np.full((32, 32), 255, np.uint8)
    values[:, :18], values[:16, :18] = 7, 3
    Image.fromarray(values).save(tmp_path / "mask.png")
    sample = Sample(tmp_path, 1, label_map=tmp_path / "mask.png")
    classes = Classes(("a", "b"), (3, 7), ignored=(255,))
    rows, fixed = get_task("semantic").targets(sample, Warp((32, 32), (32, 32), (32, 32)), classes)
    assert (
        rows["labels"].tolist() == [0, 1] and fixed["known"][0].tolist() == [True] * 5 + [False] * 3
    )
    assert rows["masks"][0, 0, :5].tolist() == [255] * 5


@given(seeds)
def test_rotated_boxes_survive_augmentation(seed):
    rng, task = np.random.default_rng(seed), get_task("oriented")
    angle, sides = rng.choice([0, np.pi / 2, rng.uniform(0, np.pi)]), rng.choice([20, 45], 2)
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    corners = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * sides @ turn + [150, 90]
    sample, classes = (
        Sample(None, 1, objects=Objects.from_corners(corners[None], np.array([0]))),
        Classes(("a",), (0,)),
    )
    warp = Warp.for_training((300, 200), ImageSettings(size=256, vertical_flip=0.5), rng)
    (found,) = task.decode(
        [Look(warp, perfect_outputs(task, sample, warp, classes))], sample, classes, 0
    ).corners
    assert Polygon(found).hausdorff_distance(Polygon(corners)) < 0.5


@given(seeds)
def test_keypoints_survive_augmentation_and_stay_on_their_pixels(seed):
    task, rng = get_task("keypoint"), np.random.default_rng(seed)
    classes = Classes(("a",), (1,), keypoints=("nose", "left_paw", "right_paw"), sigmas=(0.1,) * 3)
    points = np.array([[150.0, 80, 2], [170, 120, 2], [131, 115, 1]])
    objects = Objects(np.array([[90.0, 40, 210, 160]]), np.array([0]), keypoints=points[None])
    sample, image = Sample(None, 1, objects=objects), np.zeros((200, 300, 3), np.uint8)
    for channel, (x, y, _) in enumerate(points.astype(int)):
        image[y - 4 : y + 5, x - 4 : x + 5, channel] = 255
    settings = ImageSettings(size=int(rng.choice([64, 256])), scale=(0.8, 1.2))
    crop = task.training_view(settings, classes, sample, (300, 200), rng)
    order = [0, 2, 1] if crop.mirror else [0, 1, 2]

    targets = task.targets(sample, crop, classes)[1]["keypoints"]
    canvas = crop.image(image).astype(float)
    for (x, y, _), channel in zip(targets, order, strict=True):
        spot = canvas[..., channel] * (canvas.min(-1) == 0)
        centre = [
            np.average(np.arange(len(s)) + 0.5, weights=s) for s in (spot.sum(0), spot.sum(1))
        ]
        assert centre == pytest.approx(np.array([x, y]) * crop.canvas, abs=0.3)
    looks = [Look(crop, perfect_outputs(task, sample, crop, classes))]
    found = task.decode(looks, sample, classes, 0).keypoints[0]
    assert found[:, :2] == pytest.approx(points[order, :2], abs=0.5)


@pytest.mark.parametrize(
    ("names", "order"),
    [
        (("nose", "left_eye", "right_eye"), [0, 2, 1]),
        (("L_Ear", "tail", "R_Ear", "LeftPaw", "RightPaw"), [2, 1, 0, 4, 3]),
        (("1", "2"), None),
        (("left_tip", "base"), None),
    ],
)
def test_left_and_right_are_paired_by_name(names, order):
    assert mirror_order(names) == order


def test_repeated_poses_are_suppressed():
    task = get_task("keypoint")
    classes = Classes(("a",), (1,), keypoints=("x", "y"), sigmas=(0.1, 0.1))
    boxes = np.array([[0, 0, 50, 50], [1, 0, 51, 50], [60, 0, 110, 50.0]])
    sample = Sample(
        None, 1, regions=Objects(boxes, np.zeros(3, int), scores=np.array([0.5, 0.9, 0.7]))
    )
    outputs = {"keypoints": torch.tensor([[0.4, 0.4, 1], [0.6, 0.6, 1]])}
    looks = [Look(Crop.around(box, ImageSettings()), outputs) for box in boxes]
    assert task.decode(looks, sample, classes, 0).scores.tolist() == [0.9, 0.7]


@pytest.mark.parametrize(
    ("name", "truth"),
    [
        ("keypoint", "annotations/keypoints_val.json"),
        ("oriented", "val/labelTxt"),
        ("oriented", "."),
        ("semantic", "masks/val"),
    ],
)
def test_saved_perfect_results_score_one(sage, generated, tmp_path, name, truth):
    task = get_task(name)
    dataset, entries = task.read(generated(name)), []
    for sample in dataset.splits["val"]:
        found = perfect_prediction(task, ImageSettings(), sample, dataset.classes)
        entries += [
            e | {"file_name": str(sample.path)} for e in task.results(found, dataset.classes)
        ]
        if label_map := task.label_map(found, dataset.classes):
            label_map.save(tmp_path / sample.path.name)
    (tmp_path / "results.json").write_text(json.dumps(entries))
    results = tmp_path if label_map else tmp_path / "results.json"
    status, printed = sage("score", name, generated(name) / truth, results)
    assert status == 0 and set(re.findall(r"\d\.\d{4}", printed)) == {"1.0000"}


@pytest.mark.parametrize("ids", [(0, 255), (3, 300), (0, 128, 2**24 + 0x000080)])
def test_a_saved_label_map_has_the_users_values(tmp_path, ids):
    classes, positions = Classes(tuple(map(str, ids)), ids), np.arange(len(ids))[None]
    get_task("semantic").label_map(positions, classes).save(tmp_path / "map.png")
    assert label_maps.read_values(tmp_path / "map.png").tolist() == [list(ids)]
