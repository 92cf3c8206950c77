import json
import shutil

import pytest

from sage.engine.recipe import load_recipe
from sage.engine.train import train
from sage.errors import SageError
from sage.models.file import load_model, read_model
from tests.engine.faults import Fault
from tests.helpers import CLASSES, assert_same, edit_json, tiny_recipe


@pytest.fixture
def recipe(shapes, tmp_path):
    options = {"train.steps": 6, "train.ema": 0.9, "runtime.checkpoint_every": 2}
    return tiny_recipe(options | {"data.root": str(shapes), "work_dir": str(tmp_path / "run")})


def crash(recipe, step):
    with pytest.raises(ZeroDivisionError):
        train(
            recipe.changed(
                {"custom_hooks": [{"type": Fault.__name__, "kind": "raise", "step": step}]}
            )
        )


def last_checkpoint(runner):
    return read_model(runner.checkpoints.paths()[-1], training=True)[1]


def test_a_resumed_run_is_bit_identical_even_moved_and_past_a_damaged_file(
    recipe, tmp_path, caplog
):
    unbroken = train(recipe.changed({"work_dir": str(tmp_path / "unbroken")}))
    crash(recipe, 5)
    moved = (tmp_path / "run").rename(tmp_path / "moved")
    newest = moved / "checkpoints/step_000000004.safetensors"
    newest.write_bytes(newest.read_bytes()[:-5000] + bytes(5000))
    resumed = train(recipe.changed({"work_dir": str(moved), "runtime.workers": 1}))
    assert "is damaged" in caplog.text and "Resumed at step 2" in caplog.text
    assert_same(last_checkpoint(resumed), last_checkpoint(unbroken))
    assert len(resumed.checkpoints.paths()) == 2


def test_a_run_leaves_its_files_and_is_not_repeated(recipe, caplog):
    files = train(recipe).files
    written = files.last.stat().st_mtime_ns
    assert {"box_ap", "mask_ap50"} < json.loads(files.metrics.read_text()).keys()
    assert load_model(files.best).spec.classes == CLASSES and "step 6/6" in files.log.read_text()
    train(load_recipe(str(files.config)))
    assert "already complete" in caplog.text and files.last.stat().st_mtime_ns == written


def test_another_configuration_or_dataset_is_refused(recipe, shapes, tmp_path):
    crash(recipe, 3)
    with pytest.raises(SageError, match=r"train\.steps: 6 there, 7 now"):
        train(recipe.changed({"train.steps": 7}))
    copy = shutil.copytree(shapes, tmp_path / "copy")
    crash(recipe.changed({"data.root": str(copy), "runtime.micro_batch": 1}), 2)
    edit_json(copy / "annotations/instances_train.json", lambda labels: labels["annotations"].pop())
    with pytest.raises(SageError, match=r"data\.fingerprint"):
        train(recipe.changed({"data.root": str(copy)}))


def test_a_failed_save_keeps_the_earlier_checkpoint(recipe, tmp_path, monkeypatch):
    recipe = recipe.changed({"runtime.keep_checkpoints": 1})
    crash(recipe, 3)

    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("sage.engine.runner.SageRunner.dump_config", lambda self: None)
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        train(recipe)
    assert [p.name for p in (tmp_path / "run/checkpoints").iterdir()] == [
        "step_000000002.safetensors"
    ]


def test_epochs_become_steps():
    assert load_recipe("instance", {"train.epochs": 3}).train.total_steps(images=100) == 38


def test_a_run_whose_checkpoints_are_gone_keeps_its_trained_models(recipe):
    files = train(recipe).files
    best = files.best.read_bytes()
    shutil.rmtree(files.checkpoints)
    crash(recipe, 1)
    assert (files.path / "best_earlier_1.safetensors").read_bytes() == best


def test_a_run_is_not_resumed_without_its_validation_split(recipe, shapes, tmp_path):
    root = shutil.copytree(shapes, tmp_path / "data")
    crash(recipe := recipe.changed({"data.root": str(root)}), 3)
    next(root.rglob("*val*.json")).unlink()
    with pytest.raises(SageError, match=r"data\.fingerprint"):
        train(recipe)


def test_another_model_to_start_from_is_another_run(recipe, model_file, tmp_path):
    last = train(recipe.changed({"model.init": str(model_file)})).files.last
    train(recipe.changed({"model.init": str(shutil.copy(model_file, tmp_path / "copy"))}))
    with pytest.raises(SageError, match=r"model\.init"):
        train(recipe.changed({"model.init": str(last)}))
