import json
import shutil
import subprocess
import sys

import pytest
from PIL import Image

from sage.tasks import TASKS

REAL = {
    "ade20k": "semantic",
    "bccd": "detect",
    "camvid": "semantic",
    "chess_roboflow": "detect",
    "coco_mini": "instance",
    "coco_person": "instance",
    "coco_yolo_seg": "instance",
    "crackforest": "semantic",
    "dota": "oriented",
    "dota8_yolo_obb": "oriented",
    "ecssd": "semantic",
    "ssdd": "oriented",
    "tiny_imagenet": "classify",
}


def test_the_summary_counts_what_the_file_holds_and_needs_no_torch(shapes):
    code = "import sys, sage.cli; sage.cli.main(sys.argv[1:]); assert 'torch' not in sys.modules"
    summary = json.loads(
        subprocess.check_output([sys.executable, "-c", code, "data", shapes, "--json"])
    )
    entries = json.loads((shapes / "annotations/instances_train.json").read_text())["annotations"]
    assert (summary["format"], summary["task"], summary["problems"]) == ("coco", "instance", [])
    train = summary["splits"]["train"]
    assert (train["images"], train["objects"]) == (8, len(entries))
    assert train["per_class"]["square"] == sum(entry["category_id"] == 2 for entry in entries)


def test_copies_across_splits_and_fatal_problems_are_shown(sage, shapes, tmp_path):
    root = shutil.copytree(shapes, tmp_path / "data")
    shutil.copy(root / "train/train_00003.png", root / "val/val_00002.png")
    assert "in both splits, and are not trained on: train_00003.png" in sage("data", root)[1]
    (root / "val/val_00001.png").unlink()
    status, printed = sage("data", root, "--json")
    assert status == 1 and "val_00001.png" in json.loads(printed.splitlines()[0])["problems"][0]


@pytest.mark.parametrize("task", TASKS)
def test_every_task_has_a_preview(sage, generated, tmp_path, task):
    assert sage("data", generated(task), "--task", task, "--preview", tmp_path / "p.png")[0] == 0
    assert min(Image.open(tmp_path / "p.png").size) > 1000


def test_a_preview_replaces_no_photo(sage, shapes):
    assert "new .png" in sage("data", shapes, "--preview", shapes / "val/val_00001.png")[1]


@pytest.mark.parametrize("name", REAL)
def test_a_real_dataset_is_recognised_and_trains_as_it_is(sage, real_data, tmp_path, name):
    assert json.loads(sage("data", real_data / name, "--json")[1])["task"] == REAL[name]
    options = ["--model", "tiny", "--size", 64, "--steps", 1, "--work-dir", tmp_path]
    assert sage("train", REAL[name], "--data", real_data / name, *options)[0] == 0
