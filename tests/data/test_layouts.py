"""Folders in which a careless reader would pair or split the wrong way, and say nothing."""

import shutil

import cv2
import numpy as np
import pytest

from sage.errors import SageError
from sage.tasks import get_task
from sage.tasks.semantic import read_positions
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


def test_a_subfolders_name_does_not_override_its_split(tmp_path):
    places = [f"{split}/{kind}" for split in ("train", "val") for kind in ("train", "test_tube")]
    for key, place in enumerate(places):
        write(tmp_path / place, {f"{key}.jpg": PHOTO, f"{key}.txt": ROW})
    found = {use: sorted(images) for use, images in names(read("detect", tmp_path)).items()}
    assert found == {"train": ["0.jpg", "1.jpg"], "val": ["2.jpg", "3.jpg"]}
    assert read("classify", tmp_path).classes.names == ("test_tube", "train")


def test_a_name_that_may_or_may_not_be_a_split_is_refused(tmp_path):
    for place in ("site_a", "test_rig"):
        write(tmp_path / place, {"a.jpg": PHOTO, "a.txt": ROW})
    with pytest.raises(SageError, match="unclear whether test_rig is the test split"):
        read("detect", tmp_path)


def test_one_image_does_not_stand_in_for_a_lost_namesake(tmp_path):
    for split in ("train", "val"):
        put(tmp_path / f"annotations/instances_{split}.json", exports.coco_content("1.jpg"))
    put(tmp_path / "images/train/1.jpg", None)
    with pytest.raises(SageError, match="Add the missing image"):
        read("detect", tmp_path)


def test_a_split_outside_the_folder_is_not_replaced_by_one_inside(tmp_path):
    for name in ("ours", "theirs"):
        export(exports.yolo, tmp_path / name)
    put(tmp_path / "ours/data.yaml", "train: images/train\nval: ../theirs/images/val")
    with pytest.raises(SageError, match="which is outside"):
        read("detect", tmp_path / "ours")


def test_yolo_never_trains_on_a_test_folder_inside_trainings(tmp_path):
    for place in ("a", "val/b", "test/c"):
        write(tmp_path, {f"images/{place}.jpg": PHOTO, f"labels/{place}.txt": ROW})
    write(tmp_path, {"data.yaml": "train: images\nval: images/val\ntest: images/test"})
    write(tmp_path, {"other.yml": "a: b\n---\nc: d"})
    assert names(read("detect", tmp_path)) == {"train": ["a.jpg"], "val": ["b.jpg"]}


def test_versions_and_copies_of_a_scored_image_are_not_trained_on(tmp_path):
    stems = [f"{source}_jpg.rf.{version}" for source in range(10) for version in range(3)]
    write(tmp_path, {f"{s}.jpg": PHOTO for s in stems} | {f"{s}.txt": ROW for s in stems})
    found = names(read("detect", tmp_path))
    assert len(found["val"]) == 3 and len({name[0] for name in found["val"]}) == 1
    for name in ("val/a", "train/copy"):
        write(tmp_path / "split", {f"{name}.txt": ROW})
        shutil.copy(tmp_path / f"{stems[0]}.jpg", tmp_path / f"split/{name}.jpg")
    write(tmp_path / "split/train", {"b.jpg": PHOTO, "b.txt": ROW})
    assert names(read("detect", tmp_path / "split")) == {"train": ["b.jpg"], "val": ["a.jpg"]}


@pytest.mark.parametrize("flaw", ["speck", "shrunk", "smoothed"])
@pytest.mark.parametrize("listed", [{}, {"classes.txt": "background\ncrack"}])
def test_stray_values_never_get_the_objects_ignored(tmp_path, flaw, listed):
    line = cv2.LINE_AA if flaw == "smoothed" else cv2.LINE_8
    mask = cv2.circle(np.zeros((80, 80), np.uint8), (41, 40), 27, 255, -1, line)
    mask[0, 0] = flaw == "speck"
    mask = cv2.resize(mask, (40, 40)) if flaw == "shrunk" else mask
    write(tmp_path, {"images/a.jpg": mask.shape, "masks/a.png": None} | listed)
    cv2.imwrite(str(tmp_path / "masks/a.png"), mask)
    with pytest.raises(SageError, match="specks and thin lines only"):
        read("semantic", tmp_path)


def test_crowds_and_regions_to_ignore_are_no_class_of_a_map(tmp_path):
    squares = {"cat": [[0, 0], [8, 0], [8, 8], [0, 8]], "__ignore__": [[9, 9], [20, 9], [20, 20]]}
    shapes = [{"label": name, "points": points} for name, points in squares.items()]
    put(write(tmp_path, {"a.jpg": PHOTO}) / "a.json", {"shapes": shapes})
    dataset = read("semantic", tmp_path)
    assert dataset.classes.names == ("background", "cat")
    painted = read_positions(dataset.splits["train"][0], dataset.classes)
    assert [painted[4, 4], painted[11, 18], painted[18, 2]] == [1, -1, 0]


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("classes.txt", "1 euro\n2 euro", ("1 euro", "2 euro")),
        ("classes.txt", "# sizes\n#1 bolt\n#2 bolt", ("#1 bolt", "#2 bolt")),
        ("_classes.csv", 'sep=;\nValue;Class\n0;"a; b";x\n1.0;c;y', ("a; b", "c")),
    ],
)
def test_lists_of_classes_are_read_as_written(tmp_path, name, text, expected):
    write(tmp_path, {"images/a.jpg": None, "masks/a.png": [0, 1, 1], name: text})
    assert read("semantic", tmp_path).classes.names == expected


@pytest.mark.parametrize("out", ["", "val"])
def test_predicting_into_a_dataset_does_not_change_it(sage, model_file, tmp_path, out):
    write(tmp_path, {f"{s}/{kind}/{s}.jpg": PHOTO for s in ("train", "val") for kind in "ab"})
    before = names(read("classify", tmp_path))
    assert sage("predict", model_file, tmp_path / out, "--out", tmp_path / out)[0] == 0
    assert names(read("classify", tmp_path)) == before


def test_training_images_are_not_scored_in_place_of_a_missing_split(sage, model_file, shapes):
    status, printed = sage("test", model_file, "--data", shapes, "--split", "test")
    assert status == 1 and "has no test split" in printed
    assert "Scoring 8 images" in sage("test", model_file, "--data", shapes, "--split", "train")[1]
