import json

import numpy as np
import pytest
import torch
from PIL import Image

from sage.data.formats.binary_masks import read_mask
from sage.data.sample import Sample
from sage.data.warp import ImageSettings
from sage.engine.train import train
from sage.errors import SageError
from sage.models.file import load_model, read_model
from sage.tasks import get_task
from sage.tasks.base import Look
from tests.engine.faults import Fault
from tests.engine.jobs import final_state
from tests.helpers import assert_same, tiny_recipe


def run(generated, name, work, options=None):
    places = {"data.root": str(generated(name)), "work_dir": str(work)}
    return train(tiny_recipe(places | (options or {}), name))


@pytest.mark.parametrize("name", ["emlr", "ospc"])
def test_resuming_is_exact_before_at_and_after_a_change(generated, tmp_path, name):
    """EMLR's breakpoint and the first change of the focal weights both come before step 4."""
    options = {"train.steps": 8, "runtime.checkpoint_every": 1, "train.ema": 0.5}
    run(generated, name, tmp_path / "unbroken", options)
    for step in (2, 3, 4):
        hook = {"custom_hooks": [{"type": Fault.__name__, "kind": "raise", "step": step}]}
        with pytest.raises(ZeroDivisionError):
            run(generated, name, tmp_path / "broken", options | hook)
        weights = final_state(tmp_path / "broken")[1]
        if name == "ospc":
            assert (weights["head.focal.weights"] != 0.25).any() == (step > 3)
        elif step == 3:
            student = weights["backbone.vit.timm.cls_token"]
    run(generated, name, tmp_path / "broken", options)
    found, expected = (final_state(tmp_path / work)[1] for work in ("broken", "unbroken"))
    assert_same(found, expected)
    if name == "emlr":
        assert found["head.teacher.timm.cls_token"].equal(student)
        assert found["training/step/backbone.vit.timm.cls_token"] == 5


def test_emlr_learns_and_starts_any_recipes_vit(sage, generated, tmp_path):
    options = {"schedule.restarts": (), "model.family": "plain"}
    losses = [
        run(
            generated, "emlr", tmp_path / str(steps), options | {"train.steps": steps}
        ).position.metrics
        for steps in (1, 60)
    ]
    assert losses[1]["reconstruction_loss"] < 0.7 * losses[0]["reconstruction_loss"]
    source = tmp_path / "60/last.safetensors"
    for recipe, task in (("ospc_vit_l_pcb", "ospc"), ("detect", "detect")):
        words = f"--size 64 --steps 1 --work-dir {tmp_path / task} --cfg-options optimizer.lr=1e-9"
        assert (
            sage("train", recipe, "--data", generated(task), "--init", source, *words.split())[0]
            == 0
        )
        vits = (
            load_model(path).backbone.vit for path in (source, tmp_path / task / "last.safetensors")
        )
        assert_same(*(vit.state_dict() for vit in vits), 1e-6)


def test_saf_sd_logs_its_teacher_and_ships_without_it(sage, generated, tmp_path):
    files = run(generated, "saf_sd", tmp_path / "run").files
    assert "masks/positive" in files.log.read_text()
    assert not any("training_only" in name for name in read_model(files.last)[1])
    photo, panels = generated("saf_sd") / "images/val/val_00001.png", []
    for model in (files.last, max(files.checkpoints.iterdir())):
        assert sage("predict", model, photo, "--out", tmp_path / "out", "--explain")[0] == 0
        panels.append(Image.open(tmp_path / "out/val_00001.jpg").width // 384)
    assert panels == [2, 4]  # the prediction and CLS saliency; then knowledge and importance too


def test_saved_grey_maps_score_as_the_model_does_and_crf_is_a_switch(
    sage, generated, model_file, tmp_path
):
    runner, data, out = (
        run(generated, "pdfnet", tmp_path / "run"),
        generated("pdfnet"),
        tmp_path / "out",
    )
    assert sage("predict", runner.files.last, data / "images/val", "--out", out)[0] == 0
    assert Image.open(out / "val_00001.png").mode == "L"
    scored = sage("score", "salient", data / "masks/val", out, "--images", data / "images/val")[1]
    assert scored in sage("test", runner.files.last)[1]
    assert scored not in sage("test", runner.files.last, "--crf")[1]
    assert "no setting crf" in sage("test", model_file, "--crf")[1]


@pytest.mark.parametrize("values", [[0, 1, 0], [0, 255, 0], [[0, 0, 0], [255, 0, 0], [0, 0, 0]]])
def test_binary_masks_in_their_usual_forms(tmp_path, values):
    Image.fromarray(np.array([values], np.uint8)).save(tmp_path / "mask.png")
    assert read_mask(tmp_path / "mask.png").tolist() == [[0, 255, 0]]


def test_masks_in_palettes_and_in_transparency_and_of_unclear_ids(tmp_path):
    grey = Image.fromarray(np.array([[0, 255, 0]], np.uint8))
    white = Image.new("RGBA", (3, 1), "white")
    white.putalpha(grey)
    for image in (grey.convert("RGB").quantize(2), white):
        image.save(tmp_path / "mask.png")
        assert read_mask(tmp_path / "mask.png").tolist() == [[0, 255, 0]]
    Image.fromarray(np.array([[0, 1, 2]], np.uint8)).save(tmp_path / "mask.png")
    with pytest.raises(SageError, match="several values up to 2"):
        read_mask(tmp_path / "mask.png")


def test_init_crosses_swins_image_sizes_and_leaves_focal_weights_behind(generated, tmp_path):
    swin = {"model.encoder": "swin", "train.steps": 5}
    source = run(generated, "ospc", tmp_path / "a", swin)
    changes = {
        "model.init": str(source.files.last),
        "image.size": 96,
        "model.head.dynamic_weights": False,
    }
    target = run(generated, "ospc", tmp_path / "b", swin | changes)
    assert source.model.head.focal.weights.max() > 0.25 == target.model.head.focal.weights.max()


def test_a_stretched_mask_comes_back_to_its_pixels(tmp_path):
    mask, task = np.zeros((90, 301), np.uint8), get_task("pdfnet")
    mask[20:60, 33:250] = 255
    Image.fromarray(mask).save(tmp_path / "mask.png")
    sample = Sample(tmp_path / "mask.png", 1, label_map=tmp_path / "mask.png")
    (view,) = task.views(ImageSettings(size=320), sample, (301, 90))
    look = Look(
        view, {"chances": torch.from_numpy(task.targets(sample, view, None)[1]["mask"]) / 255}
    )
    assert ((task.decode([look], sample, None, 0) > 127) == (mask > 0)).all()


def test_breaks_and_bridges_are_marked_when_labels_are_given(sage, generated, tmp_path):
    task, data = get_task("ospc"), generated("ospc")
    truth, guess = np.zeros((2, 64, 64), np.uint8)
    truth[8:12], truth[24:28] = 2, 2
    guess[:], guess[8:12, 20:28], guess[12:24, 40:44] = truth, 0, 2
    Image.fromarray(truth).save(tmp_path / "truth.png")
    sample, classes = Sample(None, 1, label_map=tmp_path / "truth.png"), task.read(data).classes
    logits = torch.eye(4)[guess[::4, ::4].astype(int)].permute(2, 0, 1)
    (view,) = task.views(ImageSettings(size=64, fit="none"), sample, (64, 64))
    entries = task.results(
        task.decode([Look(view, {"logits": logits})], sample, classes, 0), classes
    )
    faults = {entry["fault"]: entry["bbox"] for entry in entries if "fault" in entry}
    assert faults == {
        "break": pytest.approx([20, 8, 8, 4], abs=2),
        "bridge": pytest.approx([40, 12, 4, 12], abs=4),
    }

    model, out = run(generated, "ospc", tmp_path / "run").files.last, tmp_path / "out"
    assert (
        sage("predict", model, data / "images/val", "--labels", data / "masks/val", "--out", out)[0]
        == 0
    )
    assert any("fault" in entry for entry in json.loads((out / "predictions.json").read_text()))


def test_generate_writes_boards_and_only_into_an_empty_folder(sage, tmp_path):
    assert sage("generate", "ospc", tmp_path, "--train", 2, "--val", 1)[0] == 0
    assert get_task("ospc").read(tmp_path).classes.names == ("background", "pad", "wire", "via")
    assert "not empty" in sage("generate", "ospc", tmp_path)[1]


@pytest.mark.parametrize(
    ("images", "masks", "extra"),
    [
        ("DUTS-{0}/DUTS-{0}-Image", "DUTS-{0}/DUTS-{0}-Mask", []),
        ("{1}/Image", "{1}/GT_Object", ["{1}/GT_Edge"]),
    ],
)
def test_the_benchmarks_own_layouts(tmp_path, images, masks, extra):
    for names in (("TR", "Train"), ("TE", "Test")):
        for folder in (images, masks, *extra):
            (tmp_path / folder.format(*names)).mkdir(parents=True)
            Image.new("L", (4, 4), 255).save(tmp_path / folder.format(*names) / "a.png")
    dataset = get_task("saf_sd").read(tmp_path, settings=tiny_recipe(name="saf_sd_swin_cod").data)
    assert [s.label_map.parent for s in dataset.splits["val"]] == [
        tmp_path / masks.format("TE", "Test")
    ]
