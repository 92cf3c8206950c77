"""Each tool's export gives the same objects, however it was saved."""

import base64
import io
import json
import re
import shutil

import numpy as np
import pytest
from PIL import Image, ImageDraw
from pycocotools.coco import COCO

from sage.data import masks
from sage.data.formats.skeletons import mirrored
from sage.data.settings import DataSettings
from sage.errors import SageError
from sage.tasks import get_task
from tests.data import exports
from tests.data.exports import HEIGHT, OBJECTS, WIDTH, box, export, put
from tests.helpers import edit_json

SIZE = WIDTH, HEIGHT
RESAVED = {
    "as written": lambda text: text.encode(),
    "by Notepad": lambda text: ("\ufeff" + text.replace("\n", "\r\n\r\n")).encode(),
    "by PowerShell": lambda text: text.encode("utf-16"),
}


def read(task, root, **settings):
    return get_task(task).read(root, settings=DataSettings(**settings))


def only(dataset, split="val"):
    (sample,) = dataset.splits[split]
    return sample.objects


def iou(a, b):
    return (a & b).sum() / (a | b).sum()


def assert_the_scene(dataset):
    for split, name in exports.IMAGES.items():
        objects = only(dataset, split)
        assert dataset.splits[split][0].path.name == name
        assert [dataset.classes.names[label] for label in objects.labels] == exports.NAMES
        assert objects.boxes == pytest.approx(np.array([box(points) for _, points in OBJECTS]))
        for mask, (_, points) in zip(objects.masks, OBJECTS, strict=True):
            drawn = Image.new("1", (8 * WIDTH, 8 * HEIGHT))
            ImageDraw.Draw(drawn).polygon([8 * value for value in points], 1)
            assert iou(masks.decode(mask, SIZE) > 0, np.asarray(drawn)[4::8, 4::8]) > 0.95


@pytest.mark.parametrize("saved", RESAVED)
@pytest.mark.parametrize("writer", exports.WRITERS)
def test_every_export_gives_the_same_objects(tmp_path, writer, saved):
    export(writer, tmp_path)
    for path in tmp_path.rglob("*.*"):
        if path.suffix.lower() not in (".jpg", ".png"):
            path.write_bytes(RESAVED[saved](path.read_text()))
    for litter in ("__MACOSX/train/._a.json", ".DS_Store", "labels/train/._a.txt"):
        put(tmp_path / litter, "\0\5")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    dataset = read("instance", tmp_path)
    assert_the_scene(dataset)
    assert not dataset.notes
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace(" ", "\t"),
        lambda text: text.replace(" ", ","),
        lambda text: text.replace(" ", ", "),
        lambda text: text.replace(".", ","),
        lambda text: text.replace(".", ",").replace(" ", ";"),
        lambda text: re.sub(r"(\S+)", r'"\1"', text),
        lambda text: re.sub(r"(?m)^(\d) ", r"\1.0  ", text),
        lambda text: "class x y\n# a comment\n" + text.strip(),
    ],
)
def test_yolo_rows_as_people_type_them(tmp_path, change):
    for path in export(exports.yolo, tmp_path).glob("labels/*/*"):
        path.write_text(change(path.read_text()))
    assert_the_scene(read("instance", tmp_path / "data.yaml"))


def test_coco_numbers_as_strings_and_one_name_under_two_ids(tmp_path):
    for path in export(exports.cvat_coco, tmp_path).glob("annotations/*"):
        edit_json(path, lambda c: c["categories"].append({"id": 40, "name": "big dog"}))
        if "Val" in path.name:
            edit_json(path, lambda c: c["annotations"][1].update(category_id=40))
        path.write_text(re.sub(r"(?m)(?<= )(\d+)(?=,?$)", r'"\1"', path.read_text()))
    dataset = read("instance", tmp_path)
    assert_the_scene(dataset)
    assert dataset.classes.ids == (0, 1)


def test_repairs_are_made_and_counted(tmp_path):
    square, hole = [10, 10, 50, 10, 50, 50, 10, 50], [20, 20, 30, 20, 30, 30, 20, 30]
    entries = [
        {"bbox": [10, 10, 40, 40], "segmentation": [square, hole, [1, 1, 2, 2]]},
        {"bbox": [10, 10, 40, 40], "segmentation": [square, hole], "area": 1700},  # as COCO's own
        {"bbox": [60, 40, 25, 25], "segmentation": [[60, 40, 85, 40, 85, 65]]},
        {"bbox": [9, 9, -4, -4], "segmentation": [[1, 1, 2, 2]]},
        {"bbox": [5, 5, 0, 9]},
        {"bbox": [81, 5, 4, 4]},
    ]
    annotations = [entry | {"image_id": 0, "category_id": 0} for entry in entries]
    export(exports.cvat_coco, tmp_path)
    edit_json(
        tmp_path / "annotations/instances_Validation.json",
        lambda c: c.update(annotations=annotations),
    )
    assert only(read("detect", tmp_path)).boxes[2:].tolist() == [[60, 40, 80, 60], [5, 5, 9, 9]]
    dataset = read("instance", tmp_path)
    assert [masks.decode(mask, SIZE).sum() for mask in only(dataset).masks[:2]] == [1500, 1600]
    for words in (
        "2 polygons with fewer than three",
        "1 polygons inside another",
        "1 boxes had their corners swapped",
        "1 boxes of zero size",
        "1 boxes that lie outside",
        "1 boxes were cut",
        "1 of 6 objects have no mask",
    ):
        assert words in "\n".join(dataset.notes)


def test_cvats_coco_marks_masks_as_crowds_and_leaves_boxes_unturned(tmp_path):
    path = export(exports.cvat_coco, tmp_path) / "annotations/instances_Validation.json"
    edit_json(path, lambda c: c["annotations"][0].update(iscrowd=1, attributes={"occluded": False}))
    edit_json(path, lambda c: c["annotations"][1].update(attributes={"rotation": 90}))
    objects = only(read("detect", tmp_path))
    assert not objects.crowd.any() and objects.boxes[1] == pytest.approx([42.5, 27.5, 77.5, 47.5])


def test_cvats_shapes(tmp_path):
    shapes = """<box label="a" xtl="30" ytl="25" xbr="50" ybr="35" rotation="30"/>
    <mask label="a" rle="1, 3, 2" left="5" top="7" width="3" height="2"/>
    <ellipse label="a" cx="40" cy="30" rx="20" ry="10" rotation="90"/>
    <polygon label="a" points="0,0;4,0;4,4;0,4" group_id="1"/>
    <polygon label="a" points="10,0;14,0;14,4;10,4" group_id="1"/>
    <polyline label="a" points="1,1;5,5"/>"""
    put(tmp_path / "images/a.png", None)
    put(tmp_path / "annotations.xml", exports.cvat_content("a.png", shapes))
    dataset = read("instance", tmp_path)
    painted, ellipse, pair = (masks.decode(mask, SIZE) for mask in only(dataset).masks)
    assert np.argwhere(painted).tolist() == [[7, 6], [7, 7], [8, 5]]
    assert ellipse.sum() == pytest.approx(np.pi * 200, rel=0.02) and ellipse[48, 40]
    assert pair.sum() == 32 and "1 shapes of the kind 'polyline'" in dataset.notes[0]
    corners = only(read("oriented", tmp_path)).corners[0]
    assert corners[1] - corners[0] == pytest.approx([20 * 3**0.5 / 2, 10])  # clockwise


def test_labelmes_shapes(tmp_path):
    patch = io.BytesIO()
    Image.fromarray(np.array([[0, 255], [255, 255]], np.uint8)).save(patch, "PNG")
    shapes = [
        ("a", "rectangle", [30, 20, 10, 5], {}),
        ("a", "circle", [40, 30, 46, 38], {}),
        ("a", "mask", [5, 7, 6, 8], {"mask": base64.b64encode(patch.getvalue()).decode()}),
        ("a", "linestrip", [1, 1, 9, 9], {}),
    ]
    put(tmp_path / "old.jpg", None)  # found by the name that the file states
    put(tmp_path / "renamed.json", exports.labelme_content(shapes))
    expected = [[10, 5, 30, 20], [30, 20, 50, 40], [5, 7, 7, 9]]
    assert only(read("detect", tmp_path)).boxes == pytest.approx(np.array(expected))
    painted = masks.decode(only(read("instance", tmp_path)).masks[1], SIZE)
    assert np.argwhere(painted).tolist() == [[7, 6], [8, 5], [8, 6]]


POSES = {
    "yolo": {
        "labels/a.txt": "0 .5 .5 .5 .5 .25 .5 2 .75 .25 2 0 0 0",
        "data.yaml": "names: [no]\nkpt_shape: [3, 3]\nflip_idx: [1, 0, 2]",
    },
    "cvat": {
        "annotations.xml": exports.cvat_content(
            "a.png",
            """<skeleton label="no"><points label="left" points="20.5,30.5"/>
            <points label="right" points="60.5,15.5"/><points label="x" outside="1" points="0,0"/>
            </skeleton>""",
        )
    },
    "labelme": {
        "images/a.json": exports.labelme_content(
            [
                ("no", "rectangle", [20, 15, 60, 45], {"group_id": 3}),
                ("left", "point", [20.5, 30.5], {"group_id": 3}),
                ("right", "point", [60.5, 15.5], {"group_id": 3}),
            ]
        )
    },
}


@pytest.mark.parametrize("tool", POSES)
def test_poses(tmp_path, tool):
    for name, content in (POSES[tool] | {"images/a.png": None}).items():
        put(tmp_path / name, content)
    dataset = read("keypoint", tmp_path)
    points = only(dataset).keypoints[0]
    assert points[:2].tolist() == [[20, 30, 2], [60, 15, 2]] and not points[2:, 2].any()
    assert mirrored(dataset.classes)[:2] == [1, 0] and dataset.classes.names == ("no",)


def test_yolo_keeps_ids_and_takes_an_image_without_a_file_as_background(tmp_path):
    put(export(exports.yolo, tmp_path) / "images/train/c.png", None)
    for path in tmp_path.glob("labels/*/*"):
        path.write_text("1 .1 .5 .5 .1 .9 .5 .5 .9\n")
    dataset = read("oriented", tmp_path)
    assert (dataset.classes.names, dataset.classes.ids) == (("big dog",), (1,))
    assert only(dataset).corners.ravel() == pytest.approx([8, 30, 40, 6, 72, 30, 40, 54])
    assert [len(sample.objects) for sample in dataset.splits["train"]] == [1, 0]
    assert "1 of 2 train images have no label file" in dataset.notes[0]


@pytest.mark.parametrize("task", ["semantic", "pdfnet"])
def test_outlines_serve_as_masks_of_classes(tmp_path, task):
    dataset = read(task, export(exports.yolo, tmp_path))
    for known in (dataset, get_task(task).read(tmp_path, dataset.classes)):
        painted = get_task(task).truth(known.splits["val"][0], known.classes)
        found = painted[[15, 30, 0], [25, 60, 0]].tolist()
        assert found == ([1, 2, 0] if task == "semantic" else [255, 255, 0])
        assert known.classes == dataset.classes


def test_of_two_formats_one_is_named_and_the_other_can_be_chosen(tmp_path):
    export(exports.voc, export(exports.roboflow_coco, tmp_path))
    shutil.rmtree(tmp_path / "ImageSets")
    dataset = read("detect", tmp_path)
    assert dataset.format == "coco" and "choose with --labels" in dataset.notes[0]


LAUGHS = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(10))
ALIASES = "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(9))


@pytest.mark.parametrize(
    ("writer", "name", "content", "message"),
    [
        (
            exports.yolo,
            "labels/val/b.txt",
            "2 .5 .5 .1 .1",
            r"b.txt.*class, 2, is not one of: 0, 1",
        ),
        (exports.yolo, "labels/val/b.txt", "0 40 30 10 10", "fractions of the image"),
        (exports.yolo, "labels/val/b.txt", "0 .5 .5 .1 .1 .9", "confidence column"),
        (exports.yolo, "labels/val/b.txt", "0 .5 .5 .1 .1\ncat .5 .5 .1 .1", "the row 'cat"),
        (exports.yolo, "labels/val/b.txt", "", "val split .* has no objects"),
        (
            exports.yolo,
            "labels/val/gone.txt",
            "0 .5 .5 .1 .1",
            "have no image: labels/val/gone.txt",
        ),
        (exports.yolo, "images/val/b.png", "no picture", "b.png is not a readable image"),
        (exports.yolo, "data.yaml", "names: [a]\nnc: 2", "nc is 2"),
        (exports.yolo, "data.yaml", "names: [a, b\n", "not valid YAML"),
        (exports.yolo, "data.yaml", f"a0: &a0 [x]\n{ALIASES}names: *a9", "expand without bound"),
        (
            exports.voc,
            "Annotations/b.xml",
            f'<!DOCTYPE x [<!ENTITY e0 "ha">{LAUGHS}]><annotation>&e10;</annotation>',
            "b.xml as XML.*amplification",
        ),
        (exports.cvat, "b.xml", "<annotations><track/></annotations>", "CVAT for images"),
        (exports.labelme, "annotated/val/b.json", '{"shapes": [{}]}', "'label' is missing"),
    ],
)
def test_what_would_learn_nonsense_is_refused(tmp_path, writer, name, content, message):
    put(export(writer, tmp_path) / name, content)
    with pytest.raises(SageError, match=message):
        read("detect", tmp_path)


def test_images_and_their_masks_are_not_two_classes(generated):
    with pytest.raises(SageError, match="Use the 'semantic' recipe"):
        read("classify", generated("semantic"))


def test_yolo_polygons_are_the_coco_annotations_that_they_were_made_from(real_data):
    reference = COCO(real_data / "golden/coco/instances_val2014_100.json")
    dataset = read("instance", real_data / "coco_yolo_seg")
    for sample in (sample for split in dataset.splits.values() for sample in split):
        entries = [e for e in reference.imgToAnns[int(sample.path.stem)] if not e["iscrowd"]]
        objects = sample.objects
        assert len(entries) == len(objects)
        for row, entry in enumerate(entries):
            x, y, width, height = entry["bbox"]
            name = reference.cats[entry["category_id"]]["name"]
            assert dataset.classes.names[objects.labels[row]] == name
            assert objects.boxes[row] == pytest.approx([x, y, x + width, y + height], abs=0.01)
            found = masks.decode(objects.masks[row], sample.size)
            assert iou(found, reference.annToMask(entry)) >= 0.95


def mm_config(root, dataset):
    loaders = (
        f"{split}_dataloader = dict(dataset={dataset(split)!r})" for split in ("train", "val")
    )
    put(root / "mine.py", "\n".join(["task = 'detect'", *loaders]))
    return root / "mine.py"


def test_mmdetection_datasets_keep_every_object_under_its_own_name(tmp_path):
    pytest.importorskip("mmdet")
    export(exports.roboflow_coco, export(exports.voc, tmp_path))

    def coco(split):
        folder = "train" if split == "train" else "valid"
        plain = {"type": "CocoDataset", "data_root": str(tmp_path / "export" / folder)}
        plain |= {"ann_file": "_annotations.coco.json", "metainfo": {"classes": ("big dog", "kat")}}
        return {"type": "RepeatDataset", "times": 2, "dataset": plain}

    def voc(split):
        plain = {
            "type": "XMLDataset",
            "data_root": str(tmp_path),
            "metainfo": {"classes": ("cat",)},
        }
        return plain | {
            "ann_file": f"ImageSets/Main/{split}.txt",
            "data_prefix": {"sub_data_root": ""},
        }

    assert_the_scene(read("instance", mm_config(tmp_path, coco)))
    for path in (tmp_path / "JPEGImages").iterdir():  # the only suffix that it looks for
        shutil.copy(path, path.with_suffix(".jpg"))
    assert read("detect", mm_config(tmp_path, voc)).classes.names == ("big dog", "cat")


def test_an_mmsegmentation_dataset_in_a_recipe(sage, generated, tmp_path):
    pytest.importorskip("mmseg")

    def dataset(split):
        folders = {"img_path": f"images/{split}", "seg_map_path": f"masks/{split}"}
        plain = {
            "type": "BaseSegDataset",
            "data_root": str(generated("semantic")),
            "img_suffix": ".png",
        }
        return plain | {
            "data_prefix": folders,
            "reduce_zero_label": True,
            "metainfo": {"classes": tuple("abc")},
        }

    config = mm_config(tmp_path, dataset)
    classes = read("semantic", config).classes
    assert (classes.names, classes.ids, classes.ignored) == (tuple("abc"), (1, 2, 3), (0, 255))
    options = ["--model", "tiny", "--size", 64, "--steps", 1, "--work-dir", tmp_path / "run"]
    assert sage("train", config, *options, "--cfg-options", "task=semantic")[0] == 0
    assert "iou/a" in json.loads((tmp_path / "run/metrics.json").read_text())
