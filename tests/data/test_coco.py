import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pycocotools.coco import COCO

from sage.data import masks
from sage.data.sample import Classes
from sage.data.settings import DataSettings
from sage.data.targets import learnable
from sage.engine.cluster.group import Group
from sage.engine.evaluation import read_checked
from sage.errors import SageError
from sage.tasks import get_task
from tests.helpers import edit_json

read_dataset = get_task("detect").read
SQUARE = np.zeros((6, 8), np.uint8)
SQUARE[1:4, 2:5] = 1


@pytest.fixture
def folder(tmp_path, shapes):
    return shutil.copytree(shapes, tmp_path / "data")


def change(folder, edit, split="train"):
    edit_json(folder / "annotations" / f"instances_{split}.json", edit)


def test_all_mask_forms_crowds_and_empty_images(tmp_path):
    forms = [
        [[2, 1, 5, 1, 5, 4, 2, 4]],
        {"size": [6, 8], "counts": [13, 3, 3, 3, 3, 3, 20]},
        masks.encode(np.ascontiguousarray(SQUARE.T > 0)[None])[0],
    ]
    labels = {
        "images": [{"id": i, "file_name": f"{i}.png", "width": 8, "height": 6} for i in (0, 1)],
        "categories": [{"id": 7, "name": "tile"}],
        "annotations": [
            {"image_id": 0, "category_id": 7, "segmentation": form, "iscrowd": int(row == 1)}
            for row, form in enumerate(forms)
        ],
    }
    for split in ("train", "valid"):
        (tmp_path / split).mkdir()
        (tmp_path / split / "_annotations.coco.json").write_text(json.dumps(labels), "utf-8-sig")
        for key in (0, 1):
            Image.new("L", (8, 6)).save(tmp_path / split / f"{key}.png")
    dataset = get_task("instance").read(tmp_path)
    full, empty = dataset.splits["val"]
    assert dataset.classes == Classes(("tile",), (7,)) and full.path == tmp_path / "valid/0.png"
    assert all((masks.decode(mask, (8, 6)) == SQUARE).all() for mask in full.objects.masks)
    assert full.objects.boxes.tolist() == [[2, 1, 5, 4]] * 3
    assert learnable(full.objects, True).tolist() == [True, False, True]
    assert len(empty.objects) == 0


@given(st.integers(1, 300), st.integers(1, 300), st.floats(0, 1))
def test_run_total_of_an_encoding_is_its_size(width, height, density):
    bitmap = np.random.default_rng(0).random((1, width, height)) < density**4
    assert masks.run_total(masks.encode(bitmap)[0]["counts"]) == width * height


def test_classes_are_matched_by_name_across_splits(folder):
    expected = [sample.objects.labels.tolist() for sample in read_dataset(folder).splits["val"]]

    def renumber(labels):
        for category in labels["categories"]:
            category["id"] = 10 - category["id"]
        for annotation in labels["annotations"]:
            annotation["category_id"] = 10 - annotation["category_id"]

    change(folder, renumber, "val")
    assert [s.objects.labels.tolist() for s in read_dataset(folder).splits["val"]] == expected


def test_without_a_validation_split_the_same_images_are_always_held_out(folder):
    (folder / "annotations/instances_val.json").unlink()
    dataset = read_dataset(folder)
    train, val = ({sample.id for sample in dataset.splits[name]} for name in ("train", "val"))
    assert (len(train), len(val)) == (7, 1) and not train & val and "held out" in dataset.notes[0]
    again = read_dataset(folder, dataset.classes, DataSettings(held_out=dataset.held_out))
    assert {sample.id for sample in again.splits["val"]} == val
    (folder / "annotations/instances_train.json").rename(folder / "train/labels.json")
    elsewhere = (folder / "train").rename(folder.with_name("photos"))
    assert len(read_dataset(elsewhere, dataset.classes).splits["val"]) == 8  # new to that model


def test_validation_images_are_never_trained_on(folder):
    shutil.copy(folder / "annotations/instances_train.json", folder / "train/val.json")
    (folder / "annotations/instances_train.json").rename(folder / "train/everything.json")
    shutil.rmtree(folder / "annotations")
    edit_json(
        folder / "train/val.json",
        lambda c: c.update(images=c["images"][:1], annotations=c["annotations"][:1]),
    )
    dataset = read_dataset(folder / "train")
    assert len(dataset.splits["train"]) == 7 and "1 images are in both" in dataset.notes[-1]


def each(key, **values):
    return lambda labels: [entry.update(values) for entry in labels[key]]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda labels: labels.pop("categories"), "missing required field `categories`"),
        (lambda labels: labels["images"][0].pop("file_name"), "'file_name' is missing"),
        (each("images", id=1), "one id to several images"),
        (each("annotations", category_id=9), "unlisted categories: ids 9"),
        (each("annotations", image_id=99), "unlisted images: ids 99"),
        (each("annotations", bbox=[1, 2, 3]), "not four numbers"),
        (each("annotations", bbox=[0.1, 0.2, 0.3, 0.4]), "fractions of the image"),
        (each("annotations", bbox=[40, 40, 60, 60]), "two corners"),
        (each("annotations", iscrowd=1), "has no objects"),
        (each("annotations", segmentation=[]), "no objects to learn .*masks"),
        (each("annotations", segmentation={"size": [64, 64], "counts": "zzz"}), "run lengths"),
        (each("annotations", segmentation={"size": [9, 9], "counts": [81]}), "9 x 9 px"),
        (each("annotations", segmentation=[[0, 0, 1e12, 0, 5, 5]]), "< 1000000"),
    ],
)
def test_bad_labels_are_named(folder, edit, message):
    change(folder, edit)
    with pytest.raises(SageError, match=message):
        get_task("instance").read(folder)


def test_bad_images_are_named_together(folder):
    (folder / "train/train_00001.png").unlink()
    (folder / "train/train_00002.png").write_text("not a picture")
    Image.new("RGB", (30, 20)).save(folder / "train/train_00003.png")
    with pytest.raises(SageError, match="3 of 11 images") as caught:
        read_checked(get_task("detect"), folder, Group())
    for words in (
        "00001.png does not exist",
        "00002.png is not a readable",
        "00003.png is 30 x 20",
    ):
        assert words in str(caught.value)


def test_real_coco_agrees_with_pycocotools(real_data):
    reference = COCO(real_data / "coco_mini/annotations/instances_val2017.json")
    dataset = get_task("instance").read(real_data / "coco_mini")
    assert len(dataset.classes) == 80 and len(dataset.splits["val"]) == 79
    for sample in dataset.splits["val"]:
        entries, objects = reference.imgToAnns[sample.id], sample.objects
        assert [dataset.classes.ids[k] for k in objects.labels] == [
            e["category_id"] for e in entries
        ]
        for entry, mask in zip(entries, objects.masks, strict=True):
            assert (masks.decode(mask, sample.size) == reference.annToMask(entry)).all()


def test_roboflows_unused_parent_is_no_class(real_data):
    assert len(get_task("detect").read(real_data / "chess_roboflow").classes) == 12
