import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools import mask as coco_mask

import sage as package
from sage.data import masks
from sage.data.images import read_image
from sage.data.sample import Objects, mask_column
from sage.data.tiles import cut_into_tiles
from sage.tasks.merging import merge_maps, merge_objects
from tests.data.test_formats import write


@given(st.integers(1, 300), st.integers(1, 300), st.integers(32, 100))
def test_tiles_overlap_and_give_back_the_whole_map(width, height, side):
    values = np.arange(width * height).reshape(height, width)
    tiles = cut_into_tiles((width, height), side)
    assert (merge_maps([(t, values[t.area]) for t in tiles], (width, height)) == values).all()
    assert np.diff(sorted({tile.box[0] for tile in tiles})).max(initial=0) <= 0.75 * side + 1


@given(st.integers(0, 1000), st.floats(0, 1))
def test_windows_encode_as_pycocotools_does(seed, density):
    rng, whole = np.random.default_rng(seed), np.zeros((29, 27), bool)
    (x, y), patch = rng.integers(0, 12, 2), rng.random(rng.integers(1, 15, 2)) < density
    whole[y:, x:][: patch.shape[0], : patch.shape[1]] = patch
    image = whole[3:12, 3:10]
    encoded = masks.from_window(patch, x - 3, y - 3, (7, 9))
    assert encoded["counts"].encode() == coco_mask.encode(np.asfortranarray(image))["counts"]
    assert masks.from_window(*masks.to_window(encoded, (7, 9)), (7, 9)) == encoded


def seen_in(tile, owner, rotated):
    """What a faultless model finds in a tile."""
    shown = [owner[tile.area] == key for key in np.unique(owner[tile.area]) if key]
    boxes = np.array([cv2.boundingRect(mask.view("u1")) for mask in shown], float).reshape(-1, 4)
    boxes[:, 2:] += boxes[:, :2]
    found = Objects(boxes, np.zeros(len(shown), int), scores=np.full(len(shown), 0.9))
    if rotated:
        found.corners = found.outlines()
    else:
        found.masks = mask_column([masks.from_window(mask, 0, 0, tile.size) for mask in shown])
    return found


@given(st.integers(0, 1000), st.booleans())
def test_every_object_comes_out_once_and_whole(seed, rotated):
    rng, owner, boxes = np.random.default_rng(seed), np.zeros((300, 400), int), []
    for _ in range(60):  # from specks to objects larger than a tile, some of them touching
        (x, y), sides = rng.integers(0, [390, 290]), rng.integers(6, rng.choice([20, 60, 200]), 2)
        right, bottom = np.minimum(sides + np.array([x, y]), [400, 300])
        if not owner[y:bottom, x:right].any():
            boxes.append([x, y, right, bottom])
            owner[y:bottom, x:right] = len(boxes)
    tiles = cut_into_tiles((400, 300), 100)
    found = merge_objects([(tile, seen_in(tile, owner, rotated)) for tile in tiles], (400, 300))
    assert sorted(found.boxes.round().tolist()) == sorted(boxes)
    if not rotated:
        assert (sum(masks.decode(mask, (400, 300)) for mask in found.masks) == (owner > 0)).all()


@given(st.integers(0, 99), st.integers(0, 99), st.integers(8, 90))
def test_a_pointed_object_on_any_seam_comes_out_once(x, y, radius):
    corners = np.array([[0, -radius], [radius, radius // 2], [-radius, radius // 2]])
    owner = cv2.fillPoly(np.zeros((300, 300), np.uint8), [corners + 100 + np.array([x, y])], 1)
    tiles = cut_into_tiles((300, 300), 100)
    assert len(merge_objects([(t, seen_in(t, owner, False)) for t in tiles], (300, 300))) == 1


@given(st.integers(0, 99), st.integers(0, 99), st.integers(8, 90), st.integers(0, 179))
def test_a_slanting_bar_across_any_tiles_comes_out_once(x, y, reach, degrees):
    middle, way = np.array([100 + x, 100 + y]), np.exp(1j * np.radians(degrees)) * reach
    ends = (middle + np.array([[way.real, way.imag], [-way.real, -way.imag]])).astype(int).tolist()
    owner = cv2.line(np.zeros((300, 300), np.uint8), *ends, 1, 4)
    tiles = cut_into_tiles((300, 300), 100)
    assert len(merge_objects([(t, seen_in(t, owner, False)) for t in tiles], (300, 300))) == 1


def test_a_sliver_that_a_tile_misjudges_is_left_to_the_tile_that_shows_it_whole():
    left, right = cut_into_tiles((175, 100), 100)
    whole, sliver = (
        Objects(np.array([box], float), np.array([label]), scores=np.array([0.9]))
        for box, label in (([40, 10, 83, 60], 0), ([3, 10, 8, 60], 1))
    )
    found = merge_objects([(left, whole), (right, sliver)], (175, 100))
    assert found.boxes.tolist() == [[40, 10, 83, 60]]


@pytest.mark.parametrize("name", ["instance", "oriented", "semantic", "ospc", "pdfnet"])
def test_a_tile_is_predicted_as_it_would_be_alone(fitted, name):
    runner = fitted(name)
    model, photo = package.load(runner.files.last), read_image(runner.dataset.splits["train"][0])
    large = np.pad(photo, ((96, 0), (144, 0), (0, 0)), "edge")
    alone, tiled = model.predict(photo), model.predict(large, tile=64 if name == "ospc" else 0)
    assert tiled.ori_shape == (160, 208)
    if "pred_instances" in alone:
        places = (result.pred_instances.bboxes[:, :2].numpy() for result in (tiled, alone))
        assert np.abs(next(places)[:, None] - next(places) - [144, 96]).max(-1).min() < 1
    else:
        same = tiled.pred_sem_seg.data[0, -56:, -56:] == alone.pred_sem_seg.data[0, 8:, 8:]
        assert same.float().mean() > 0.99


def test_large_scenes_of_specks_are_trained_and_scored_at_their_own_resolution(sage, tmp_path):
    write(tmp_path / "data", {"a.png": (900, 100), "a.txt": "50 50 58 50 58 58 50 58 car 0"})
    options = [
        "--steps",
        1,
        "--batch",
        1,
        "--work-dir",
        tmp_path / "run",
        "--cfg-options",
        "model.size=s",
    ]
    tiny = [
        "model.backbone.vit.width=32",
        "model.backbone.vit.depth=4",
        "model.head.decoder_layers=1",
    ]
    status, printed = sage(
        "train", "detect", "--data", tmp_path / "data", *options, *tiny, "runtime.device=cpu"
    )
    assert status == 0 and "image.size=384, image.fit=none" in printed
    model, photo = package.load(tmp_path / "run/last.safetensors"), tmp_path / "data/a.png"
    boxes = [model.predict(photo, 0, tile=tile).pred_instances.bboxes for tile in (None, 900)]
    assert boxes[0].equal(boxes[1]) and boxes[0].max() > 800
