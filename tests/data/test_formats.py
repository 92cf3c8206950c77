"""The layouts of the tasks other than COCO's boxes and masks."""

import shutil

import numpy as np
import pytest
from PIL import Image

from sage.data.settings import DataSettings
from sage.errors import SageError
from sage.tasks import get_task
from tests.helpers import edit_json


def write(root, files):
    """Text is written as it is, a list as a one-row image, and None or a size as a photo."""
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            (root / name).write_bytes(content.encode())
        elif isinstance(content, tuple):
            Image.effect_noise(content, 50).save(root / name)
        else:
            Image.fromarray(np.array([content or [0, 0, 0]], np.uint8)).save(root / name)
    return root


def read(task, root, **settings):
    return get_task(task).read(root, settings=DataSettings(**settings))


def names(dataset):
    return {use: [sample.path.name for sample in split] for use, split in dataset.splits.items()}


@pytest.mark.parametrize(
    ("images", "masks", "lists"),
    [
        ("images/{}", "annotations/{}", {}),
        ("{}/img", "{}/masks", {}),
        ("img_dir/{}", "ann_dir/{}", {}),
        (
            "JPEGImages",
            "SegmentationClass",
            {
                "ImageSets/Segmentation/train.txt": "\ufeffa\r\n\r\n",
                "ImageSets/Segmentation/val.txt": "b",
                "ImageSets/Main/train.txt": "b",
            },
        ),
        (
            "x",
            "y",
            {
                "train.txt": "/elsewhere/x/a.jpg\t/elsewhere/y/a.png",
                "val.txt": "x\\b.jpg y\\b.png\n",
            },
        ),
    ],
)
def test_mask_layouts(tmp_path, images, masks, lists):
    for stem, split in (("a", "train"), ("b", "val")):
        write(
            tmp_path,
            {
                f"{images.format(split)}/{stem}.jpg": None,
                f"{masks.format(split)}/{stem}.png": [1, 4, 255],
            },
        )
    dataset = read("semantic", write(tmp_path, lists))
    assert names(dataset) == {"train": ["a.jpg"], "val": ["b.jpg"]}
    assert (dataset.classes.ids, dataset.classes.ignored) == ((1, 4), (255,))
    assert read("semantic", tmp_path, ignore_index=4).classes.ids == (1, 255)


def test_255_is_the_object_in_a_binary_mask(tmp_path):
    classes = read(
        "semantic", write(tmp_path, {"images/a.jpg": None, "masks/a_mask.png": [0, 255, 0]})
    ).classes
    assert (classes.ids, classes.ignored) == ((0, 255), ())


def test_colours_stay_apart_from_greys(tmp_path):
    colours = [[255, 255, 255], [0, 0, 255], [128, 128, 128], [0, 0, 128]]
    classes = read(
        "semantic", write(tmp_path, {"images/a.jpg": (4, 1), "masks/a.png": colours})
    ).classes
    assert classes.names == ("#808080", "#ffffff", "#000080", "#0000ff") and not classes.ignored


def test_palettes_that_disagree_are_refused(tmp_path):
    for stem, palette in (("a", [0, 0, 0, 255, 0, 0]), ("b", [255, 0, 0, 0, 0, 0])):
        write(tmp_path, {f"images/{stem}.jpg": None, f"masks/{stem}.png": [0, 1, 0]})
        mask = Image.open(tmp_path / f"masks/{stem}.png").convert("P")
        mask.putpalette(palette)
        mask.save(tmp_path / f"masks/{stem}.png")
    with pytest.raises(SageError, match="different colours"):
        read("semantic", tmp_path)


def test_folders_may_reuse_names_and_lists_tell_them_apart(tmp_path):
    for site in ("one", "two", "three"):
        write(tmp_path, {f"images/{site}/7.jpg": None, f"masks/{site}/7.png": [0, 1, 2]})
    write(tmp_path, {"train.txt": "images/one/7.jpg\ngone", "val.txt": "two/7"})
    dataset = read("semantic", tmp_path / "images/..")
    found = [
        (use, s.path.parent.name, s.label_map.parent.name)
        for use in ("train", "val")
        for s in dataset.splits[use]
    ]
    assert found == [("train", "one", "one"), ("val", "two", "two")]
    assert (
        "name no image: gone" in dataset.notes[0] and "1 images are in no split" in dataset.notes[1]
    )


def test_of_dotas_label_folders_one_rotated_set_is_read(tmp_path):
    folders = {
        "labelTxt-v1.0/Task2_gt": "upright",
        "labelTxt-v1.0/labelTxt": "old",
        "labelTxt-v1.5": "new",
    }
    write(
        tmp_path, {f"{f}/a.txt": f"gsd:1\n1 2 5 2 5 4 1 4 {name} 0" for f, name in folders.items()}
    )
    write(tmp_path, {"images/a.png": (9, 9)})
    assert read("oriented", tmp_path).classes.names == ("old",)
    assert read("oriented", tmp_path, labels=str(tmp_path / "labelTxt-v1.5")).classes.names == (
        "new",
    )


DIOR_XML = """<annotation><size><width>9</width><height>9</height></size><object><name>dam</name>
<difficult>1</difficult><robndbox><x_left_top>1</x_left_top><y_left_top>2</y_left_top>
<x_right_top>5</x_right_top><y_right_top>2</y_right_top><x_right_bottom>5</x_right_bottom>
<y_right_bottom>4</y_right_bottom><x_left_bottom>1</x_left_bottom><y_left_bottom>4</y_left_bottom>
</robndbox></object></annotation>"""
UPRIGHT_XML = """<annotation><object><name>dam</name>
<bndbox><xmin>0</xmin><ymin>0</ymin><xmax>3</xmax><ymax>1</ymax></bndbox></object></annotation>"""


def test_dior_r_trains_on_train_and_val_and_scores_on_test(tmp_path):
    for stem, split in enumerate(("train", "val", "test")):
        files = {
            f"ImageSets/Main/{split}.txt": str(stem),
            f"JPEGImages-{'test' if split == 'test' else 'trainval'}/{stem}.jpg": (9, 9),
            f"Annotations/Oriented Bounding Boxes/{stem}.xml": DIOR_XML,
            f"Annotations/Horizontal Bounding Boxes/{stem}.xml": UPRIGHT_XML,
        }
        write(tmp_path, files)
    dataset = read("oriented", tmp_path, train_on=("train", "val"), score_on="test")
    assert names(dataset) == {"train": ["0.jpg", "1.jpg"], "val": ["2.jpg"]}
    objects = dataset.splits["val"][0].objects
    assert (
        objects.corners.tolist() == [[[1, 2], [5, 2], [5, 4], [1, 4]]] and objects.difficult.all()
    )


def test_dota_text_with_headers_and_an_empty_file(tmp_path):
    text = "\ufeffimagesource:GoogleEarth\r\ngsd:0.1\r\n1 2 5 2 5 4 1 4\tsmall vehicle 0\r\n\r\n"
    files = {
        "images/a.png": (9, 9),
        "labelTxt/a.txt": text,
        "images/b.png": None,
        "labelTxt/b.txt": "",
    }
    for split in ("train", "val"):
        write(tmp_path / split, files)
    dataset = read("oriented", tmp_path)
    assert dataset.classes.names == ("small vehicle",)
    assert [len(sample.objects) for sample in dataset.splits["val"]] == [1, 0]
    assert dataset.splits["val"][0].path == tmp_path / "val/images/a.png"


@pytest.mark.parametrize("top", ["", "archive/"])
def test_class_folders(tmp_path, top):
    files = ["train/cat/1.png", "train/test tube/2.png", "valid/test tube/3.png", "test/4.png"]
    dataset = read("classify", write(tmp_path, {top + name: None for name in files}))
    assert dataset.classes.names == ("cat", "test tube") and dataset.splits["val"][0].label == 1


@pytest.mark.parametrize(
    ("task", "files", "message"),
    [
        ("semantic", {"images/a.jpg": None}, "No masks"),
        ("semantic", {"images/a.jpg": None, "masks/a.jpg": None}, "JPEG changes"),
        ("semantic", {"images/a.jpg": None, "masks/b.png": None}, "have no image: masks/b.png"),
        ("semantic", {"images/a.jpg": None, "masks/a.png": list(range(256))}, "soft edges"),
        ("semantic", {"images/a.jpg": None, "masks/a.png": [0, 0, 0]}, "one class only"),
        ("semantic", {"val/img/a.jpg": None, "train/gt/a.png": None}, "have no image"),
        (
            "semantic",
            {"x/a.jpg": None, "x/b.jpg": None, "gt/a.png": [0, 1], "gt/b.png": [0, 255]},
            "others with 255",
        ),
        (
            "classify",
            {"training_set/a/1.png": None, "other/a/1.png": None},
            "other beside training_set",
        ),
        ("oriented", {"a.jpg": None, "a.xml": UPRIGHT_XML}, "no rotated boxes.*detect"),
        ("oriented", {"a.jpg": None, "a.xml": DIOR_XML[:-9]}, "Cannot read .*a.xml"),
        (
            "oriented",
            {"a.jpg": None, "a.txt": "1 2 5 2 5 4 1 4 dam\n1 2 dam\n"},
            "not eight numbers",
        ),
        (
            "classify",
            {"cat/1.png": None, "dog/1.png": None, "2.png": None},
            "no class's folder: 2.png",
        ),
        (
            "classify",
            {"train/cat/1.png": None, "train/dog/1.png": None, "val/cow/1.png": None},
            "lacks: cow",
        ),
    ],
)
def test_what_cannot_be_read_is_named(tmp_path, task, files, message):
    with pytest.raises(SageError, match=message):
        read(task, write(tmp_path, files))


def test_labels_of_another_task_are_refused(shapes, generated, tmp_path):
    with pytest.raises(SageError, match="has no keypoints"):
        read("keypoint", shapes)
    with pytest.raises(SageError, match=r"no COCO panoptic.*instance"):
        read("panoptic", shapes)
    copy = shutil.copytree(generated("keypoint"), tmp_path / "copy")
    edit_json(
        copy / "annotations/keypoints_val.json", lambda c: c["categories"][0]["keypoints"].reverse()
    )
    with pytest.raises(SageError, match="has the keypoints left_foot"):
        read("keypoint", copy)


def test_ade20k_instances_as_mask2former_lays_them_out(shapes, tmp_path):
    for split, folder in (("train", "training"), ("val", "validation")):
        shutil.copytree(shapes / split, tmp_path / "images" / folder)
        shutil.copy(
            shapes / f"annotations/instances_{split}.json",
            tmp_path / f"ade20k_instance_{split}.json",
        )
    write(tmp_path, {"imgCatIds.json": "{}", "ade20k_panoptic_train.json": "{}"})
    assert read("instance", tmp_path).splits["val"][0].path.exists()


@pytest.mark.parametrize(
    ("task", "folder", "settings", "counts"),
    [
        ("semantic", "ade20k", {}, (20, 6, 150)),
        ("semantic", "camvid", {"ignore_index": 11}, (123, 34, 11)),
        ("semantic", "ecssd", {}, (300, 80, 2)),
        ("keypoint", "coco_person", {}, (231, 70, 1)),
        ("oriented", "ssdd", {}, (140, 40, 1)),
        ("oriented", "dota", {}, (1, 1, 4)),
        ("classify", "tiny_imagenet", {}, (1000, 250, 10)),
    ],
)
def test_real_datasets(real_data, task, folder, settings, counts):
    dataset = read(task, real_data / folder, **settings)
    assert (
        len(dataset.splits["train"]),
        len(dataset.splits["val"]),
        len(dataset.classes),
    ) == counts


def test_of_two_labellings_one_is_named_and_the_other_can_be_chosen(real_data):
    datasets = (
        read("oriented", real_data / "ssdd"),
        read("oriented", real_data / "ssdd", labels="labelTxt"),
    )
    assert [sum(len(s.objects) for s in d.splits["train"]) for d in datasets] == [359, 346]
    assert "Reading Annotations, not labelTxt" in datasets[0].notes[0] and not datasets[1].notes
