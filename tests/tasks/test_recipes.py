"""Every bundled recipe and every task, by being registered."""

import json

import pytest
import torch
from PIL import Image

from sage.device import select_device
from sage.engine.cluster.group import Group
from sage.engine.evaluation import evaluate
from sage.engine.fast_step import FastStep
from sage.engine.recipe import bundled_recipes, load_recipe
from sage.engine.runner import make_stream
from sage.inference.predictor import Predictor
from sage.models.file import load_model
from sage.models.model import Model
from sage.ops import deformable
from sage.tasks import TASKS, get_task
from tests.engine.recording import RecordingCpu
from tests.helpers import assert_same, assert_same_gradients, tiny_model, tiny_recipe


def read(path):
    return json.loads(path.read_text())


@pytest.mark.parametrize("name", bundled_recipes())
def test_a_recipe_trains_saves_loads_tests_and_predicts(sage, generated, tmp_path, name):
    task, work, out = load_recipe(name).task, tmp_path / "run", tmp_path / "out"
    data, model = generated(task), work / "last.safetensors"
    with torch.device("meta"):
        full_size = Model(load_recipe(name).spec(get_task(task).read(data).classes))
    widths = {"s": {384}, "b": {768, 128}, "l": {1024}}
    assert full_size.backbone.encoder.width in widths[full_size.spec.size]

    options = f"--model tiny --size 64 --batch 2 --steps 2 --work-dir {work} --cfg-options".split()
    splits = ["data.train_on=('train',)", "data.score_on=val", "runtime.evaluations=1"]
    assert sage("train", name, "--data", data, *options, *splits)[0] == 0
    assert sage("test", model, "--out", tmp_path / "test.json")[0] == 0
    assert read(tmp_path / "test.json") == pytest.approx(read(work / "metrics.json"), abs=1e-8)

    Image.effect_noise((150, 70), 60).save(tmp_path / "wide.png")
    status, printed = sage("predict", model, tmp_path / "wide.png", "--out", out, "--threshold", 0)
    if get_task(task).refusal:
        assert status == 1 and "--init" in printed and not out.exists()
        return
    assert status == 0
    assert Image.open(out / "wide.jpg").size == (450, 210)
    names = load_model(model).spec.classes.names
    assert all(entry["category_name"] in names for entry in read(out / "predictions.json"))


@pytest.mark.parametrize("name", [name for name in TASKS if not get_task(name).refusal])
def test_a_head_overfits_a_few_images(fitted, name):
    task, runner = get_task(name), fitted(name)
    assert "data:image/jpeg" in runner.files.report.read_text()
    predictor = Predictor(load_model(runner.files.last), runner.device)
    metrics = evaluate(predictor, runner.dataset.splits["train"], runner.group)
    assert (
        max(metrics[key] for key in task.headline if key not in ("top5", "pixel_accuracy")) > 0.75
    )


@pytest.mark.parametrize("name", TASKS)
def test_a_task_replays_and_splits_without_changing_its_step(generated, monkeypatch, name):
    """A recording refuses any read of the device, so this also shows that there is none."""
    monkeypatch.setitem(deformable.forms.chosen, "cpu", deformable.plain.attend)
    dataset, moments = get_task(name).read(generated(name)), []
    for options, device in [
        ({}, select_device("cpu", "fp32")),
        ({"runtime.graphs": True, "runtime.micro_batch": 1}, RecordingCpu()),
    ]:
        recipe = tiny_recipe(options | {"optimizer.lr": 1e-7}, name)
        step = FastStep(tiny_model(recipe, dataset.classes), recipe, device, Group(), 4)
        for index in (1, 3):
            step(make_stream(recipe, dataset, Group())[index], index)
        moments.append({k: t for k, t in step.state().items() if k.startswith("exp_avg/")})
    assert step.path == "graphs"
    assert_same_gradients(*moments)


@pytest.mark.parametrize("name", TASKS)
def test_bench_times_every_task(sage, name):
    options = ["--model", "tiny", "--size", 64, "--batch", 2, "--repeats", 1, "--json"]
    assert json.loads(sage("bench", name, *options)[1])["predict_ms"] > 0


def test_init_keeps_the_backbone_across_tasks_and_classes_by_name(
    sage, model_file, generated, tmp_path
):
    source = load_model(model_file)
    for task in ("classify", "semantic"):
        work = tmp_path / task
        options = ["--size", 64, "--steps", 1, "--cfg-options", "optimizer.lr=1e-9"]
        status, printed = sage(
            "train",
            task,
            "--data",
            generated(task),
            "--init",
            model_file,
            "--work-dir",
            work,
            *options,
        )
        assert status == 0 and "kept: backbone.vit" in printed
        model = load_model(work / "last.safetensors")
        assert_same(model.backbone.prior.state_dict(), source.backbone.prior.state_dict(), 1e-6)
    assert "by name: circle, square, triangle" in printed and "new: head.selection" in printed
    rows = model.head.readout.classes.weight[1:4]  # the background is class 0
    torch.testing.assert_close(rows, source.head.readout.classes.weight)
    status, printed = sage(
        "train",
        "semantic",
        "--data",
        generated("semantic"),
        "--init",
        model_file,
        "--model",
        "s",
        "--work-dir",
        tmp_path / "other",
    )
    assert status == 1 and "another ViT" in printed


def test_a_detector_supplies_a_pose_models_boxes(sage, model_file, generated, tmp_path):
    data, pose, out = generated("keypoint"), tmp_path / "last.safetensors", tmp_path / "out"
    options = ["--model", "tiny", "--size", 64, "--steps", 1, "--work-dir", tmp_path]
    assert sage("train", "keypoint", "--data", data, *options)[0] == 0
    photo = data / "val/val_00001.png"
    assert sage("predict", model_file, photo, "--out", out, "--threshold", 0)[0] == 0
    boxes = [e["bbox"] for e in read(out / "predictions.json") if e["category_name"] == "triangle"]
    assert (
        sage("predict", pose, photo, "--detector", model_file, "--out", out, "--threshold", 0)[0]
        == 0
    )
    poses = read(out / "predictions.json")
    assert poses and all(e["bbox"] in boxes and len(e["keypoints"]) == 9 for e in poses)
    assert "keypoint_ap" in sage("test", pose, "--detector", model_file)[1]
    assert "not a detector" in sage("test", pose, "--detector", pose)[1]
    assert "takes no --detector" in sage("test", model_file, "--detector", model_file)[1]
