"""Kills, signals and bad numbers. SAGE_TEST_KILLS sets how often each run is killed."""

import os
import random
import signal
import time

import psutil
import pytest

from sage.models.file import read_model
from tests.engine.jobs import Job, final_state, is_alive, training
from tests.helpers import assert_same

KILLS = int(os.environ.get("SAGE_TEST_KILLS", 2))
STEPS = 6 * KILLS + 12
SETTINGS = ["runtime.workers=1", "runtime.checkpoint_every=2", "model.backbone.drop_path=0.3"]


def fault(kind, step):
    hook = f"custom_hooks=[{{'type': 'Fault', 'kind': '{kind}', 'step': {step}}}]"
    return [hook, "custom_imports.imports=tests.engine.faults"]


def kill_once(job, work, turn, rng):
    """Every second kill aims at a file that is being written."""
    job.wait_for(" loss ")
    if turn % 2:
        job.wait_until(lambda: any(work.glob("checkpoints/.*.partial")))
    else:
        time.sleep(rng.uniform(0, 0.15))
    ranks = job.members()[1:]
    job.process.kill()  # the rest must follow by themselves
    if turn % 2:
        job.signal_all(signal.SIGKILL)
    while any(is_alive(p) for p in ranks):
        time.sleep(0.05)


@pytest.mark.parametrize("devices", [1, 2])
def test_a_run_that_is_killed_and_stopped_ends_bit_identical(shapes, tmp_path, devices):
    def start(work):
        options = training(shapes, tmp_path / work, *SETTINGS, steps=STEPS)
        return Job.train(tmp_path / "log", options, devices, env={"GLOO_SOCKET_IFNAME": None})

    with start("unbroken") as job:
        job.wait_for(" loss ")
        sockets = [s for process in job.members() for s in process.net_connections("tcp")]
        listening = {s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN}
        assert listening == ({"127.0.0.1"} if devices > 1 else set())
        job.finish()

    rng = random.Random(0)
    with start("run") as job:
        job.wait_for(" loss ")
        if devices > 1:
            job.process.send_signal(signal.SIGUSR1)  # the launcher alone
        else:
            job.signal_all(signal.SIGTERM)  # workers too, as a scheduler does
        printed = job.finish(143)
        assert f"Stopped and saved at step {final_state(tmp_path / 'run')[0]['step']}." in printed
    for turn in range(KILLS):
        with start("run") as job:
            kill_once(job, tmp_path / "run", turn, rng)
    with start("run") as job:
        assert "Resumed at step" in job.finish()

    (position, tensors), (unbroken_position, unbroken) = map(
        final_state, (tmp_path / "run", tmp_path / "unbroken")
    )
    assert position == unbroken_position and position["step"] == STEPS
    assert_same(tensors, unbroken)
    assert_same(
        *(read_model(tmp_path / work / "best.safetensors")[1] for work in ("run", "unbroken"))
    )
    assert not list((tmp_path / "run").rglob("*.partial"))


def test_two_jobs_cannot_share_a_work_directory(sage, shapes, tmp_path):
    with Job.train(tmp_path / "log", training(shapes, tmp_path / "run", *fault("hang", 2))) as job:
        job.wait_for(" loss ")
        status, printed = sage("train", *training(shapes, tmp_path / "run"))
    assert status == 1 and "Another run is using" in printed


def test_a_run_of_bad_steps_ends_with_the_last_good_weights(sage, shapes, tmp_path):
    work = tmp_path / "run"
    settings = ["runtime.checkpoint_every=4", "runtime.keep_checkpoints=9", "runtime.evaluations=1"]
    status, printed = sage("train", *training(shapes, work, *settings, *fault("nan", 4), steps=30))
    assert status == 1 and "Stopped at step 14" in printed
    assert "Step 5 was skipped" in printed and "Its images: train_0000" in printed
    good = read_model(work / "checkpoints/step_000000004.safetensors")[1]
    assert_same(read_model(work / "last.safetensors")[1], good)


def test_running_out_of_memory_says_what_to_change(sage, shapes, tmp_path):
    status, printed = sage("train", *training(shapes, tmp_path / "run", *fault("memory", 0)))
    assert status == 1 and "runtime.micro_batch=1" in printed


def test_a_full_disk_says_what_to_change(sage, shapes, tmp_path, monkeypatch):
    def write_model(*args, **kwargs):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("sage.engine.checkpoints.write_model", write_model)
    status, printed = sage("train", *training(shapes, tmp_path / "run", steps=1))
    assert status == 1 and "no room on the disk" in printed


def test_a_step_can_be_traced(sage, shapes, tmp_path):
    assert sage("train", *training(shapes, tmp_path, "runtime.profile_step=1", steps=1))[0] == 0
    assert "aten::" in (tmp_path / "trace.json").read_text()
