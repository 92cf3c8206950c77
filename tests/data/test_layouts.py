"""Folders in which a careless reader would pair or split the wrong way, and say nothing."""

import shutil

import pytest

from sage.errors import SageError
from sage.tasks import get_task
from tests.data import exports
from tests.data.exports import export, put
from tests.data.test_exports import assert_the_scene
from tests.data.test_formats import names, read, write

ROW = "0 .5 .5 .2 .2"
PHOTO = (20, 20)


def test_a_missing_image_is_not_replaced_by_its_namesake(tmp_path):
    content = exports.coco_content("cam1/1.jpg")
    put(tmp_path / "coco/labels.json", content)
    for name in ("coco/cam1/2.jpg", "coco/cam2/1.jpg"):
        put(tmp_path / name, None)
    with pytest.raises(SageError, match=r"cam1/1\.jpg does not exist"):
        read("detect", tmp_path / "coco")
    places = [f"cam{camera}/{key}" for camera in (1, 2) for key in (1, 2)]
    files = {f"labels/{p}.txt": ROW for p in places} | {
        f"images/{p}.jpg": PHOTO for p in places[1:]
    }
    with pytest.raises(SageError, match=r"have no image: labels/cam1/1\.txt"):
        read("detect", write(tmp_path / "yolo", files))


def test_yolo_reads_its_own_folder_and_not_backups_or_predictions(tmp_path):
    write(export(exports.yolo, tmp_path), {"backup/val/b.txt": ROW, "runs/val/labels/b.txt": ROW})
    assert_the_scene(read("instance", tmp_path))


@pytest.mark.parametrize("place", ["d.yaml", "cfg/d.yaml"])
def test_the_path_in_data_yaml_chooses_among_datasets(tmp_path, place):
    for name in ("new", "old"):
        (export(exports.yolo, tmp_path / name) / "data.yaml").unlink()
    put(tmp_path / "old/labels/val/b.txt", ROW)
    text = f"path: {tmp_path}/new\ntrain: images/train\nval: images/val\nnames: {exports.NAMES}"
    put(tmp_path / place, text)
    assert_the_scene(read("instance", tmp_path / place))


@pytest.mark.parametrize("wrapper", ["VOC_train_val", "training_data", "labelled_masks"])
def test_a_folder_around_everything_names_no_split(tmp_path, wrapper):
    export(exports.voc, tmp_path / wrapper)
    assert_the_scene(read("instance", tmp_path))


def test_one_coco_file_is_split_by_its_images_folders(tmp_path):
    content = exports.coco_content("train/a.jpg")
    for key, name in ((1, "val/b.jpg"), (2, "test/c.jpg")):
        content["images"].append(content["images"][0] | {"id": key, "file_name": name})
        content["annotations"].append(content["annotations"][0] | {"image_id": key})
    for name, part in {"labels.json": content, "train/a.jpg": None, "val/b.jpg": None}.items():
        put(tmp_path / name, part)
    assert names(read("detect", tmp_path)) == {"train": ["a.jpg"], "val": ["b.jpg"]}


@pytest.mark.parametrize(
    ("train", "val", "lists"),
    [
        ("pets_train", "pets_val", {}),
        ("seg_train/seg_train", "eval", {}),
        ("images", "images", {"meta/train.txt": "cat/1\ndog/2", "meta/val.txt": "dog/3"}),
    ],
)
def test_class_folders_keep_their_split(tmp_path, train, val, lists):
    files = dict.fromkeys([f"{train}/cat/1.png", f"{train}/dog/2.png", f"{val}/dog/3.png"])
    dataset = read("classify", write(tmp_path, files | lists))
    assert dataset.classes.names == ("cat", "dog") and names(dataset)["val"] == ["3.png"]


def test_held_out_images_are_told_from_their_namesakes_and_from_sages_own_output(sage, tmp_path):
    write(tmp_path, {f"{kind}/{key}.bmp": PHOTO for kind in "abcd" for key in range(5)})
    held_out = [sample.path for sample in read("classify", tmp_path).splits["val"]]
    assert sage("data", tmp_path, "--preview", tmp_path / "preview.png")[0] == 0
    options = ["--model", "tiny", "--size", 32, "--steps", 1, "--work-dir", tmp_path / "run"]
    assert sage("train", "classify", "--data", tmp_path, *options)[0] == 0
    model = tmp_path / "run/last.safetensors"
    assert sage("predict", model, tmp_path / "a", "--out", tmp_path / "found")[0] == 0
    assert [sample.path for sample in read("classify", tmp_path).splits["val"]] == held_out
    assert "Scoring 2 images" in sage("test", model)[1]


def test_class_lists_that_disagree_are_refused(tmp_path):
    for split, listed in (("train", "cat\ndog"), ("val", "dog\ncat")):
        write(tmp_path / split, {"a.jpg": PHOTO, "a.txt": ROW, "classes.txt": listed})
    with pytest.raises(SageError, match="number the classes differently"):
        read("detect", tmp_path)


def test_a_split_without_its_data_yaml_is_read_by_a_models_ids(tmp_path):
    classes = read("detect", export(exports.roboflow_yolo, tmp_path / "all")).classes
    alone = shutil.copytree(tmp_path / "all/second", tmp_path / "alone")
    assert get_task("detect").read(alone, classes).splits["val"][0].objects.labels.tolist() == [
        0,
        1,
    ]


def test_a_void_border_is_not_taken_for_the_salient_object(tmp_path):
    with pytest.raises(SageError, match="unclear which is the object"):
        read("pdfnet", write(tmp_path, {"images/a.jpg": None, "masks/a.png": [0, 1, 255]}))
