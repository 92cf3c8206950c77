import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from sage.data.sample import Objects, Sample
from sage.data.split import Split
from sage.engine import train as training
from sage.engine.choices import choose
from sage.engine.recipe import load_recipe

CPU = SimpleNamespace(asynchronous=False, memory_gib=lambda: 64)
SMALL_CARD = SimpleNamespace(asynchronous=True, memory_gib=lambda: 12)
LARGE_CARD = SimpleNamespace(asynchronous=True, memory_gib=lambda: 80)


def split(images, side, object_side, objects=2):
    boxes = np.tile([0.0, 0, object_side, object_side], (images * objects, 1))
    samples = [Sample(Path(), key, (side, side)) for key in range(images)]
    return Split.pack(
        samples, Objects(boxes, np.zeros(len(boxes), int)), np.arange(images).repeat(objects)
    )


@pytest.mark.parametrize(
    ("device", "devices", "data", "expected"),
    [
        (CPU, 1, (100, 640, 200), ["s", 4, 400, 224]),
        (CPU, 1, (100, 640, 30), ["s", 4, 400, 384]),
        (SMALL_CARD, 1, (400, 640, 200), ["s", 8, 2500, 384]),
        (LARGE_CARD, 3, (6000, 2000, 80), ["b", 18, 8000, 800]),
        (LARGE_CARD, 1, (10, 9000, 20, 300), ["s", 8, 1000, 1024, "none", 400]),
    ],
)
def test_choices_follow_the_device_and_the_data(device, devices, data, expected):
    assert [*choose(load_recipe("detect"), split(*data), device, devices).values()] == expected


def test_what_is_given_is_not_chosen():
    given = {"model.size": "l", "train.epochs": 3, "image.size": 96, "model.head.queries": 9}
    assert [*choose(load_recipe("detect", given), split(9, 99, 1, 500), CPU, 1)] == ["train.batch"]
    assert not load_recipe("sage_b_coco").automatic


def test_choices_are_told_stored_and_kept_on_another_device(sage, shapes, tmp_path, monkeypatch):
    words = [
        "train",
        "detect",
        "--data",
        shapes,
        "--work-dir",
        tmp_path,
        "--model",
        "tiny",
        "--steps",
        8,
    ]
    printed = sage(*words, "--size", 32)[1]
    assert "train.batch=4" in printed and "training takes about" in printed
    monkeypatch.setattr(training, "choose", lambda *_: {"train.batch": 16})
    assert "already complete" in sage(*words, "--size", 32)[1]
    assert json.loads((tmp_path / "config.json").read_text())["train"]["batch"] == 4


@pytest.mark.parametrize(
    ("weights", "size"), [("vit_base_patch14_reg4_dinov2", "b"), ("x.pt", "s")]
)
def test_named_weights_fix_the_size(weights, size):
    recipe = load_recipe("detect", {"model.weights": weights})
    assert recipe.model.size == size and "model.size" not in recipe.automatic
