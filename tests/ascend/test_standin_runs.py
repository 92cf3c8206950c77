"""Whole commands on the stand-in device."""

import io
import json
import shutil
import signal
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import pytest
from mmengine.hooks import Hook
from mmengine.registry import HOOKS

from sage.cli import main
from sage.data.batch import Batch
from sage.device import select_device
from sage.errors import Stopped
from sage.inference.predictor import Predictor
from sage.models.file import load_model, read_model
from tests.helpers import assert_same

STEPS = 4


@HOOKS.register_module(force=True)
class WatchAndInterrupt(Hook):
    def __init__(self, interrupt):
        self.interrupt = interrupt

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        if self.interrupt and batch_idx == 0:
            signal.raise_signal(signal.SIGTERM)

    def after_report(self, runner, step, report, timing):
        with Path(runner.work_dir, "losses.txt").open("a") as file:
            print(sum(report.losses.values()), file=file)


def command(*words):
    """The status, and all that was printed."""
    with redirect_stdout(io.StringIO()) as printed, redirect_stderr(printed):
        return main([str(word) for word in words]), printed.getvalue()


def train(data, work, device, interrupt=False, *settings):
    hooks = [{"type": "WatchAndInterrupt", "interrupt": interrupt}]
    status, printed = command(
        *("train", "instance", "--data", data, "--work-dir", work, "--device", device),
        *("--model", "tiny", "--size", 64, "--batch", 2, "--steps", STEPS, "--cfg-options"),
        *("train.ema=0.9", "runtime.precision=fp32", "runtime.evaluations=1", "runtime.workers=1"),
        *(f"custom_hooks={hooks}", *settings),
    )
    assert status == (Stopped.status if interrupt else 0), printed
    return printed


def losses(work):
    return [float(line) for line in (work / "losses.txt").read_text().split()]


def last_checkpoint(work):
    return read_model(max((work / "checkpoints").iterdir()), training=True)[1]


@pytest.fixture(scope="module")
def cpu_run(shapes, tmp_path_factory):
    work = tmp_path_factory.mktemp("cpu")
    train(shapes, work, "cpu")
    return work


@pytest.fixture(scope="module")
def npu_run(on_npu, shapes, tmp_path_factory):
    work = tmp_path_factory.mktemp("npu")
    on_npu(train, shapes, work, "auto")
    return work


@pytest.fixture(scope="module")
def interrupted_run(on_npu, shapes, tmp_path_factory):
    work = tmp_path_factory.mktemp("interrupted")
    assert "Stopped and saved at step 2" in on_npu(train, shapes, work, "auto", True)
    return work


def assert_follows(work, cpu_run):
    found, expected = losses(work), losses(cpu_run)
    assert len(found) == STEPS and found[0] == pytest.approx(expected[0], rel=1e-4)
    # Adam's first steps magnify rounding, to 0.04% here. A lost update would make 20%.
    assert found == pytest.approx(expected, rel=0.01)


def test_a_run_picks_the_npu_and_follows_the_cpu(npu_run, cpu_run):
    log = (npu_run / "train.log").read_text()
    assert "Stand-in 910B (npu, float32)" in log and "unfused" not in log
    assert_follows(npu_run, cpu_run)
    assert "mask_ap" in json.loads((npu_run / "metrics.json").read_text())


def scores(model, data, kind):
    predictor = Predictor(load_model(model), select_device(kind, "fp32"), workers=0)
    dataset = predictor.task.read(data)
    return [
        entry["score"]
        for _, found in predictor.predict(dataset.splits["val"])
        for entry in predictor.task.results(found, dataset.classes)
    ]


def test_its_model_predicts_the_same_on_the_cpu(on_npu, npu_run, shapes):
    model = npu_run / "best.safetensors"
    expected = scores(model, shapes, "cpu")
    assert expected and on_npu(scores, model, shapes, "npu") == pytest.approx(expected, abs=1e-4)


def test_an_interrupted_run_resumes_exactly(on_npu, interrupted_run, npu_run, shapes, tmp_path):
    work = shutil.copytree(interrupted_run, tmp_path / "run")
    assert "Resumed at step 2" in on_npu(train, shapes, work, "auto")
    assert_same(last_checkpoint(work), last_checkpoint(npu_run))


def test_an_npu_checkpoint_resumes_on_the_cpu(interrupted_run, cpu_run, shapes, tmp_path):
    work = shutil.copytree(interrupted_run, tmp_path / "run")
    assert "Resumed at step 2" in train(shapes, work, "cpu")
    assert_follows(work, cpu_run)


def test_a_cpu_checkpoint_resumes_on_the_npu(on_npu, cpu_run, shapes, tmp_path):
    train(shapes, tmp_path, "cpu", True)
    printed = on_npu(train, shapes, tmp_path, "auto")
    assert "Resumed at step 2" in printed and "(npu, float32)" in printed
    assert_follows(tmp_path, cpu_run)


def test_a_bfloat16_run_stays_close_and_can_be_profiled(on_npu, cpu_run, shapes, tmp_path):
    settings = ("runtime.precision=auto", "runtime.profile_step=2")
    assert "(npu, bfloat16)" in on_npu(train, shapes, tmp_path, "auto", True, *settings)
    assert losses(tmp_path) == pytest.approx(losses(cpu_run)[:2], rel=0.05)
    assert "aten::_fused_adamw_" in (tmp_path / "trace.json").read_text()


def test_the_doctor_finds_all_well(on_npu):
    status, printed = on_npu(command, "doctor")
    assert status == 0, printed
    assert "Stand-in 910B (npu, bfloat16)" in printed and "TASK_QUEUE_ENABLE" in printed
    assert "the fast form agrees" in printed


def bench(*options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sage.engine.bench.MATMUL_SIDE", 64)
        return command("bench", "instance", *options)


def test_the_benchmark_runs(on_npu):
    options = ("--model", "tiny", "--size", 64, "--batch", 2, "--repeats", 1)
    status, printed = on_npu(bench, *options)
    assert status == 0 and "Stand-in 910B" in printed, printed


def train_with_noise_left_behind(data, work):
    def to(batch, device):
        tensors = {n: t if n == "noise" else t.to(device) for n, t in batch.tensors.items()}
        return Batch(tensors, batch.paths)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Batch, "to", to)
        train(data, work, "auto")


def test_a_tensor_planted_on_the_host_ends_the_run(on_npu, shapes, tmp_path):
    with pytest.raises(RuntimeError, match="on both npu:0 and cpu"):
        on_npu(train_with_noise_left_behind, shapes, tmp_path)
