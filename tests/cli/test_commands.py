import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from sage.device import Npu
from sage.engine.runner import SageRunner
from sage.ops.deformable import bags, plain

ROOT = Path(__file__).parents[2]


def read(path):
    return json.loads(path.read_text())


def test_help_imports_nothing_heavy():
    code = "import sys, sage.cli; print({'torch', 'numpy', 'mmengine'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_training_testing_and_scoring_predictions_agree(sage, model_file, shapes, tmp_path):
    expected = pytest.approx(read(model_file.with_name("metrics.json")), abs=1e-3)
    assert sage("test", model_file, "--out", tmp_path / "test.json")[0] == 0
    assert read(tmp_path / "test.json") == expected
    assert sage("predict", model_file, shapes / "val", "--out", tmp_path, "--threshold", 0)[0] == 0
    files = shapes / "annotations/instances_val.json", tmp_path / "predictions.json"
    assert sage("score", "instance", *files, "--out", tmp_path / "score.json")[0] == 0
    assert read(tmp_path / "score.json") == expected


def test_tools_test_takes_a_config_and_a_model(model_file):
    command = [sys.executable, ROOT / "tools/test.py", ROOT / "configs/instance.py", model_file]
    assert "mask_ap50" in subprocess.check_output(command, text=True)


def test_predict_takes_any_size_and_reports_a_bad_file(sage, model_file, tmp_path):
    photos, out = tmp_path / "photos", tmp_path / "out"
    (photos / "deep").mkdir(parents=True)
    sizes = {"a.png": (500, 3), "a.JPG": (1, 1), "deep/a.png": (333, 517)}
    for name, size in sizes.items():
        Image.new("L", size).save(photos / name)
    (photos / "broken.jpg").write_text("no picture")
    status, printed = sage("predict", model_file, photos, "--out", out, "--threshold", 0)
    assert status == 1 and "broken.jpg" in printed and len(list(out.rglob("*.jpg"))) == 3
    entries = read(out / "predictions.json")
    found = {(Path(e["file_name"]), tuple(e["segmentation"]["size"][::-1])) for e in entries}
    assert found == {(photos / name, size) for name, size in sizes.items()}
    assert {(e["category_id"], e["category_name"]) for e in entries} >= {(2, "square")}


def test_predict_never_replaces_a_photo(sage, model_file, tmp_path):
    Image.new("RGB", (40, 30), "red").save(tmp_path / "a.jpg")
    before = (tmp_path / "a.jpg").read_bytes()
    for _ in range(2):
        assert sage("predict", model_file, tmp_path, "--out", tmp_path)[0] == 0
    assert (tmp_path / "a.jpg").read_bytes() == before
    assert sorted(path.name for path in tmp_path.glob("*.jpg")) == ["a.jpg", "a_2.jpg"]


def test_no_command_replaces_a_file_that_is_not_its_own(sage, model_file, shapes, tmp_path):
    for name in ("predictions.json", "metrics.json"):
        (tmp_path / name).write_text('{"mine": [1]}')
    assert (
        "not written by SAGE" in sage("predict", model_file, shapes / "val", "--out", tmp_path)[1]
    )
    assert "not a metrics file" in sage("test", model_file, "--out", tmp_path / "metrics.json")[1]
    assert "not a metrics file" in sage("test", model_file, "--out", tmp_path)[1]
    assert (
        "not from a SAGE run"
        in sage("train", "instance", "--data", shapes, "--work-dir", tmp_path)[1]
    )
    assert read(tmp_path / "metrics.json") == read(tmp_path / "predictions.json") == {"mine": [1]}


def test_a_moved_model_is_tested_on_the_split_that_it_was_scored_on(sage, generated, tmp_path):
    data = shutil.copytree(generated("oriented"), tmp_path / "data")
    (data / "train").rename(data / "test")
    options = [
        "--model",
        "tiny",
        "--size",
        64,
        "--batch",
        2,
        "--steps",
        1,
        "--work-dir",
        tmp_path / "run",
    ]
    assert sage("train", "sage_b_dior_r", "--data", data, *options)[0] == 0
    model = (tmp_path / "run/last.safetensors").rename(tmp_path / "model.safetensors")
    assert "Scoring 6 images" in sage("test", model, "--data", data)[1]
    assert "Scoring 3 images" in sage("test", model, "--data", data, "--split", "val")[1]


def test_doctor_passes_here_and_notices_a_wrong_operator(sage, monkeypatch):
    status, printed = sage("doctor", "--device", "cpu")
    assert status == 0 and "the loss went from" in printed
    monkeypatch.setattr(bags, "attend", lambda *args: 2 * plain.attend(*args))
    status, printed = sage("doctor", "--device", "cpu")
    assert status == 1 and "Failed: deformable attention" in printed


def test_bench_prints_its_figures_as_json(sage):
    options = ["--model", "tiny", "--size", 64, "--batch", 2, "--repeats", 1, "--json"]
    status, printed = sage("bench", "sage_b_coco", *options)
    result = json.loads(printed)
    assert status == 0 and result["images_per_s"] == pytest.approx(2000 / result["step_ms"])
    assert {"device", "peak_memory_gib", "predict_ms"} < result.keys()


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("train instance --data {tmp}/nowhere", "nowhere does not exist"),
        ("train instance", "--data"),
        ("train sage_b_coco", "data/coco does not exist"),
        ("train instance --data {tmp}", "No masks of objects were found"),
        ("train instanse --data {data}", "'instanse'"),
        ("train instance --data {data} --stpes 3", "--stpes"),
        ("train instance --data {data} --steps 0", "train.steps"),
        ("train instance --data {data} --cfg-options optimizer.lrr=1", "did you mean 'lr'"),
        ("train instance --data {data} --cfg-options model.head.querys=1", "'querys'"),
        ("train instance --data {data} --cfg-options optimizer.lr", "KEY=VALUE"),
        ("train instance --data {data} --weights {tmp}/vit.pth", "vit.pth"),
        ("train instance --data {data} --device npu", "No npu device"),
        ("test {tmp}/none.safetensors", "none.safetensors does not exist"),
        ("predict {model} {tmp}/none.jpg --out {tmp}/out", "none.jpg does not exist"),
        ("score boxes a b", "'boxes'"),
        ("score detect {data}/annotations/instances_val.json {model}", "not UTF-8 text"),
    ],
)
def test_a_mistake_ends_in_a_short_message(
    sage, shapes, model_file, tmp_path, monkeypatch, command, words
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SAGE_DATA", raising=False)
    monkeypatch.setattr(Npu, "count", lambda: 0)
    names = {"tmp": tmp_path, "data": shapes, "model": model_file}
    status, printed = sage(*(word.format(**names) for word in command.split()))
    assert status != 0 and words in printed and len(printed.splitlines()) <= 3
    assert list(tmp_path.iterdir()) == []


def test_a_file_that_goes_bad_during_a_run_is_named_by_its_worker(
    sage, shapes, tmp_path, monkeypatch
):
    data = shutil.copytree(shapes, tmp_path / "data")
    victim = data / "train/train_00003.png"
    monkeypatch.setattr(SageRunner, "dump_config", lambda self: victim.write_bytes(b"cut"))
    options = f"--model tiny --work-dir {tmp_path}/run --cfg-options runtime.workers=1".split()
    status, printed = sage("train", "instance", "--data", data, *options)
    assert status == 1 and str(victim) in printed.splitlines()[-1] and "Traceback" not in printed


def test_bench_writes_a_trace_over_nothing_but_a_trace(sage, tmp_path):
    words = ["bench", "detect", "--model", "tiny", "--size", 64, "--repeats", 1, "--profile"]
    for _ in range(2):
        assert sage(*words, tmp_path / "trace.json")[0] == 0
    assert any(
        event["name"] == "aten::addmm" for event in read(tmp_path / "trace.json")["traceEvents"]
    )
    (tmp_path / "labels.json").write_text("{}")
    assert "not a trace" in sage(*words, tmp_path / "labels.json")[1]
