import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from mmdet.structures import DetDataSample
from mmseg.structures import SegDataSample
from PIL import Image

import sage
from sage.cli import main
from sage.data import masks
from sage.data.images import read_image
from sage.data.sample import Sample
from sage.tasks import get_task
from tests.inference.test_video import write_video

ROOT = Path(__file__).parents[1]


def test_paths_images_and_arrays_give_what_the_command_gives(fitted, tmp_path):
    runner = fitted("instance")
    photo = Image.open(runner.dataset.splits["train"][0].path).resize((200, 192))
    photo.save(path := tmp_path / "a.png")
    assert main(["predict", str(runner.files.best), str(path), "--out", str(tmp_path)]) == 0
    entries = json.loads((tmp_path / "predictions.json").read_text())
    model = sage.load(runner.files.best)
    for source in (path, str(path), photo, np.asarray(photo), np.asarray(photo.convert("RGBA"))):
        result = model.predict(source)
        found = result.pred_instances
        assert isinstance(result, DetDataSample) and result.ori_shape == (192, 200) and entries
        assert found.label_names == [entry["category_name"] for entry in entries]
        assert found.category_ids.tolist() == [entry["category_id"] for entry in entries]
        assert found.bboxes[0, :2].tolist() == pytest.approx(entries[0]["bbox"][:2], abs=0.01)
        assert (
            found.masks[0].numpy() == masks.decode(entries[0]["segmentation"], photo.size)
        ).all()
    assert [r.img_path for r in model.predict([photo, path])] == [None, str(path)]
    assert len(model.predict(path, threshold=1).pred_instances) == 0 and model.predict([]) == []
    assert model.evaluate() == pytest.approx(json.loads(runner.files.metrics.read_text()), abs=0.1)


@pytest.mark.parametrize(
    ("name", "kind", "field", "shape"),
    [
        ("detect", DetDataSample, "pred_instances.bboxes", (4,)),
        ("oriented", DetDataSample, "pred_instances.bboxes", (5,)),
        ("keypoint", DetDataSample, "pred_instances.keypoints", (3, 2)),
        ("panoptic", DetDataSample, "pred_panoptic_seg.sem_seg", (50, 64)),
        ("semantic", SegDataSample, "pred_sem_seg.data", (50, 64)),
        ("ospc", SegDataSample, "pred_sem_seg.data", (50, 64)),
        ("saf_sd", SegDataSample, "pred_saliency.data", (50, 64)),
        ("classify", object, "top_scores", ()),
    ],
)
def test_each_task_returns_its_data_sample(fitted, name, kind, field, shape):
    model = sage.load(fitted(name).files.best)
    value = result = model.predict(read_image(fitted(name).dataset.splits["train"][0])[:50], 0.1)
    for part in field.split("."):
        value = getattr(value, part)
    assert isinstance(result, kind) and value.shape[1:] == shape and len(value)
    assert set(model.class_names) <= set(result.classes)


@pytest.mark.parametrize("bad", [np.zeros((9, 9, 3)), np.zeros((3, 9, 9), "u1"), 5, "gone.jpg"])
def test_what_is_no_image_is_refused(model_file, bad):
    with pytest.raises(sage.SageError):
        sage.load(model_file).predict(bad)


def test_the_backbone_is_a_plain_module_for_any_size(model_file):
    for backbone in (sage.backbone("tiny"), sage.load(model_file).backbone):
        maps = backbone(torch.randn(2, 3, 50, 70))
        sides = [(13, 18), (7, 9), (4, 5), (2, 3)]
        assert [m.shape[1:] for m in maps] == [
            (c, *s) for c, s in zip(backbone.out_channels, sides, strict=True)
        ]
        sum(level.square().mean() for level in maps).backward()
        assert backbone.backbone.vit.timm.cls_token.grad.any()


@pytest.mark.parametrize("page", ["README.md", "docs/python.md", "docs/deployment.md"])
def test_the_manuals_examples_run(page, shapes, tmp_path, monkeypatch):
    """As written, but on a tiny model, so that nothing is downloaded."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(shapes, "my_dataset")
    shutil.copytree(shapes / "val", "photos")
    for name in ("photo.jpg", "scene.tif"):
        Image.open(shapes / "val/val_00001.png").resize((90, 70)).save(name)
    write_video(tmp_path / "clip.avi", 2)
    train, backbone = sage.train, sage.backbone
    small = {"model": "tiny", "size": 64, "steps": 2, "batch": 2}
    monkeypatch.setattr(sage, "train", lambda *a, **k: train(*a, **k | small), raising=False)
    monkeypatch.setattr(sage, "backbone", lambda *a, **k: backbone("tiny"), raising=False)
    sage.train("instance", "my_dataset")
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    names = {}
    for block in blocks:
        exec(block, names)
    assert blocks and get_task(names["model"].task)
    if "canvas" in names:  # the ONNX example prepares a photo as SAGE does
        model, sample = names["model"], Sample(Path("photo.jpg"), 0)
        (view,) = get_task(model.task).views(model.net.spec.image, sample, (90, 70))
        picture = view.image(read_image(sample))
        assert (names["canvas"][: picture.shape[0], : picture.shape[1]] == picture).all()
