"""Images and masks as cameras and programs save them."""

import json

import cv2
import numpy as np
import pytest
from PIL import Image

from sage.data.images import read_image
from sage.data.sample import Sample
from sage.data.warp import ImageSettings
from sage.errors import SageError
from sage.tasks import get_task
from tests.data import exports
from tests.data.exports import put
from tests.data.test_formats import read, write

UPRIGHT = np.zeros((64, 96, 3), np.uint8)
UPRIGHT[8:24, 16:48] = 255
STORED = {  # what a camera stores, by the EXIF standard, for each orientation to look upright
    1: lambda a: a,
    2: lambda a: a[:, ::-1],
    3: lambda a: a[::-1, ::-1],
    4: lambda a: a[::-1],
    5: lambda a: a.swapaxes(0, 1),
    6: np.rot90,
    7: lambda a: a[::-1, ::-1].swapaxes(0, 1),
    8: lambda a: np.rot90(a, -1),
}


def save_turned(path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    path.parent.mkdir(exist_ok=True)
    Image.fromarray(STORED[orientation](UPRIGHT)).save(path, exif=exif)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp"])
@pytest.mark.parametrize("orientation", STORED)
def test_targets_lie_on_the_object_in_every_orientation(tmp_path, orientation, suffix):
    save_turned(tmp_path / f"images/a{suffix}", orientation)
    outline = np.array([[16, 8], [48, 8], [48, 24], [32, 24], [16, 24]]) / [96, 64]
    put(tmp_path / "labels/a.txt", " ".join(map(str, [0, *outline.flat])))
    Image.fromarray(UPRIGHT[..., 0]).save(write(tmp_path, {"masks/a.png": None}) / "masks/a.png")
    for name in ("instance", "semantic"):
        task, dataset = get_task(name), read(name, tmp_path)
        settings, rng = ImageSettings(size=96, scale=(1, 1)), np.random.default_rng(orientation)
        example = task.augment(settings, dataset.classes, dataset.splits["train"][0], rng)
        white = example.image[2::4, 2::4, 0] > 200
        assert white.sum() == 32 and (white == (example.objects["masks"][-1] > 127)).all()


def test_predictions_are_the_same_in_every_orientation(sage, model_file, tmp_path):
    for orientation in STORED:
        save_turned(tmp_path / f"in/{orientation}.png", orientation)
    assert sage("predict", model_file, tmp_path / "in", "--out", tmp_path, "--threshold", 0)[0] == 0
    entries = json.loads((tmp_path / "predictions.json").read_text())
    boxes = [[e["bbox"] for e in entries if e["image_id"] == key] for key in STORED]
    assert boxes[0] and all(found == boxes[0] for found in boxes)


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGBA", "CMYK", "I;16"])
def test_every_mode_gives_the_same_picture(tmp_path, mode):
    image = Image.fromarray(UPRIGHT)
    image = (
        Image.fromarray(UPRIGHT[..., 0] * np.uint16(257)) if mode == "I;16" else image.convert(mode)
    )
    image.save(path := tmp_path / ("a.TIF" if mode == "CMYK" else "a.PNG"))
    assert (read_image(Sample(path, 0)) == UPRIGHT).all()


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("top", [4095, 65535])
def test_deep_colour_keeps_its_brightness(tmp_path, suffix, top):
    orange = UPRIGHT * [1, 0.6, 0]
    cv2.imwrite(path := tmp_path / f"a{suffix}", (orange[..., ::-1] * top / 255).astype("u2"))
    assert (read_image(Sample(path, 0)) == orange).all()


@pytest.mark.parametrize(
    ("values", "dtype", "lists", "names"),
    [
        ([0, 128, 255], "u1", {}, ("0", "128", "255")),
        ([0, 1, 2, 255], "u1", {}, ("0", "1", "2")),
        ([0, 65535], "u2", {}, ("0", "65535")),
        ([0, 254, 255, 300], "u2", {}, ("0", "254", "255", "300")),
        ([0, 255], "u1", {"classes.txt": "road\ncrack"}, ("road", "crack")),
        ([0, 2], "u1", {"_classes.csv": "Pixel Value, Class\n0, a\n1, b\n2, c d"}, ("a", "c d")),
        (
            [[0, 0, 0], [128, 0, 0]],
            "u1",
            {"labelmap.txt": "# label:color_rgb:parts:actions\ncat:128,0,0::\nback:0,0,0::"},
            ("back", "cat"),
        ),
    ],
)
def test_foreground_is_never_ignored(tmp_path, values, dtype, lists, names):
    write(tmp_path, {"train/a.jpg": (len(values), 1)} | lists)
    Image.fromarray(np.array([values], dtype)).save(tmp_path / "train/a_mask.png")
    assert read("semantic", tmp_path).classes.names == names


def test_values_outside_the_named_classes_stop_a_run(tmp_path):
    write(tmp_path, {"images/a.jpg": None, "masks/a.png": [0, 1, 7], "classes.txt": "a\nb"})
    with pytest.raises(SageError, match=r"values 7, which are neither.*a\.png"):
        read("semantic", tmp_path)


@pytest.mark.parametrize("split", exports.IMAGES)
def test_a_file_that_is_cut_off_stops_a_run(tmp_path, split):
    path = exports.export(exports.yolo, tmp_path) / "images" / split / exports.IMAGES[split]
    path.write_bytes(path.read_bytes() + b"a phone's own trailer")
    read("detect", tmp_path)
    path.write_bytes(path.read_bytes()[:-900])
    with pytest.raises(SageError, match=f"Cannot read the image .*{path.name}"):
        read("detect", tmp_path)


def test_an_image_past_the_limit_is_refused(tmp_path):
    Image.new("1", (14_000, 14_000)).save(
        exports.export(exports.voc, tmp_path) / "JPEGImages/b.png"
    )
    with pytest.raises(SageError, match=r"b.png is past the limit of 178,956,970 pixels"):
        read("detect", tmp_path)
