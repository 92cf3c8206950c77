import multiprocessing
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from sage.data import masks
from sage.data.batch import slots_for
from sage.data.images import read_image
from sage.data.loader import Stream, training_steps
from sage.data.sample import Objects, Sample, mask_column
from sage.data.targets import object_targets
from sage.data.warp import ImageSettings, Warp
from sage.device import select_device
from sage.tasks import get_task
from tests.helpers import CLASSES, assert_same, stream_of, tiny_recipe

SIZE = (200, 120)
TRIANGLE = [np.array([[30.0, 20], [170, 40], [60, 100]])]
JITTER = ImageSettings(size=128, scale=(0.3, 2))


def one_object(mask, box=(30, 20, 170, 100)):
    return Objects(np.array([box], float), np.array([0]), mask_column([mask]))


@given(st.integers(0, 1000), st.booleans())
def test_masks_and_boxes_follow_the_pixels(seed, as_runs):
    warp = Warp.for_training(SIZE, JITTER, np.random.default_rng(seed))
    picture = np.zeros((120, 200, 3), np.uint8)
    picture[..., 0] = 255 * masks.decode(TRIANGLE, SIZE)
    canvas = warp.image(picture)
    painted = np.where(canvas[..., 1] == 0, canvas[..., 0], 0) / 255
    mask = masks.to_rle(TRIANGLE, SIZE) if as_runs else TRIANGLE
    targets = object_targets(one_object(mask), warp, with_masks=True)

    cover = painted.reshape(32, 4, 32, 4).mean((1, 3))
    assert np.abs(targets["masks"][0] / 255 - cover).max() < 0.3
    assert targets["masks"][0].sum() / 255 == pytest.approx(cover.sum(), rel=0.06)
    (x, y, width, height), (rows, columns) = targets["boxes"][0] * 128, np.nonzero(painted > 0.3)
    tight = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    assert [x - width / 2, y - height / 2, x + width / 2, y + height / 2] == pytest.approx(
        tight, abs=3
    )


@given(st.integers(0, 1000))
def test_a_spot_lands_where_its_coordinates_do(seed):
    settings = ImageSettings(size=256, scale=(0.3, 1))
    warp = Warp.for_training(SIZE, settings, np.random.default_rng(seed))
    picture = np.zeros((120, 200, 3), np.uint8)
    picture[40:60, 50:70] = 255
    spot = warp.image(picture)[: warp.extent[1], : warp.extent[0], 0]
    centre = [
        np.average(np.arange(len(line)) + 0.5, weights=line) for line in (spot.sum(0), spot.sum(1))
    ]
    assert centre == pytest.approx(warp.points(np.array([60, 50])), abs=0.15)
    box = np.array([[50.0, 40, 70, 60]])
    assert warp.boxes_back(warp.boxes(box)) == pytest.approx(box)


def test_a_three_pixel_object_keeps_a_target_and_a_cropped_one_goes():
    speck = one_object([np.array([[9.0, 9], [12, 9], [12, 12], [9, 12]])], (9, 9, 12, 12))
    shown = object_targets(speck, Warp(SIZE, SIZE, (128, 128)), with_masks=True)
    assert shown["masks"].sum() / 255 * 16 == pytest.approx(9, abs=0.1)
    assert len(object_targets(speck, Warp(SIZE, SIZE, (128, 128), (20, 0)), True)["labels"]) == 0


@pytest.mark.parametrize(
    ("source", "scaled", "canvas"),
    [((640, 480), (1067, 800), (1088, 832)), ((1, 5000), (1, 1333), (64, 1344))],
)
def test_the_papers_test_size(source, scaled, canvas):
    warp = Warp.for_testing(source, ImageSettings(test_size=(800, 1333)))
    assert (warp.scaled, warp.canvas) == (scaled, canvas)


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
def test_images_are_turned_into_the_frame_of_their_labels(tmp_path, suffix):
    exif, path = Image.Exif(), tmp_path / f"photo{suffix}"
    exif[0x0112] = 6
    Image.new("RGB", (40, 20)).save(path, exif=exif)
    for size, shape in [(None, (40, 20)), ((20, 40), (40, 20)), ((40, 20), (20, 40))]:
        assert read_image(Sample(path, 1, size)).shape[:2] == shape


@pytest.mark.parametrize(
    ("top", "dtype"), [(65535, "u2"), (4095, "u2"), (255, "u2"), (1, "f4"), (65535, "i4")]
)
def test_deep_images_are_scaled_not_clipped(tmp_path, top, dtype):
    Image.fromarray((np.array([[0, 0.4, 1]]) * top).astype(dtype)).save(tmp_path / "deep.tif")
    assert read_image(Sample(tmp_path / "deep.tif", 1))[0, :, 0].tolist() == [0, 102, 255]


def test_workers_end_with_an_error_in_one_of_them(shapes):
    stream = Stream(range(4), lambda sample, rng: 1 / 0, 0, 1, 1)
    before = set(multiprocessing.active_children())
    with pytest.raises(ZeroDivisionError) as caught:
        next(training_steps(stream, range(4), select_device("cpu"), workers=1))
    assert caught.traceback and set(multiprocessing.active_children()) <= before


def test_slots_hold_every_object():
    assert [slots_for(count) for count in (0, 8, 9, 129)] == [8, 8, 32, 512]


def test_each_epoch_is_a_new_order_of_every_sample(shapes):
    stream = stream_of(tiny_recipe(), shapes)
    first, second = ([stream.index(start + i) for i in range(8)] for start in (0, 8))
    assert sorted(first) == sorted(second) == list(range(8)) and first != second


def test_an_example_depends_on_its_position_alone(shapes):
    task = get_task("instance")
    samples, augment = task.read(shapes).splits["train"], partial(task.augment, JITTER, CLASSES)
    (whole,) = Stream(samples, augment, 0, batch=4, micro_batch=4)[3]
    halves = Stream(samples, augment, 0, batch=4, micro_batch=2)
    a, b = next(training_steps(halves, range(3, 5), select_device("cpu"), workers=2))
    assert_same(whole.tensors, {name: torch.cat([a[name], b[name]]) for name in whole.tensors})
