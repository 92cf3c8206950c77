import json
import os
import sys

import pytest

from sage.device import Cuda
from sage.engine.cluster.nodes import find_nodes, first_host
from sage.errors import SageError
from tests.engine.jobs import ROOT, Job, final_state, free_port, training


def scheduler(name, nodes, node, host, port, per_node=1):
    """The variables that each scheduler gives a node."""
    master = {"MASTER_ADDR": host, "MASTER_PORT": port}
    variables = {
        "slurm": {
            "SLURM_JOB_NUM_NODES": nodes,
            "SLURM_NODEID": node,
            "SLURM_STEP_ID": 0,
            "SLURM_JOB_NODELIST": f"{host},other[1-9]",
            "MASTER_PORT": port,
        },
        "modelarts": {
            "MA_NUM_HOSTS": nodes,
            "MA_NUM_GPUS": per_node,
            "VC_TASK_INDEX": node,
            "VC_WORKER_HOSTS": f"{host},other",
            "MASTER_PORT": port,
        },
        "ascendjob": master
        | {
            "WORLD_SIZE": nodes * per_node,
            "LOCAL_WORLD_SIZE": per_node,
            "RANK": node,
            "LOCAL_RANK": ",".join(map(str, range(per_node))),
        },
        "torchrun": {
            f"PET_{k}": v for k, v in (master | {"NNODES": nodes, "NODE_RANK": node}).items()
        },
    }
    return {key: str(value) for key, value in variables[name].items()}


SCHEDULERS = ["slurm", "modelarts", "ascendjob", "torchrun"]


@pytest.mark.parametrize("name", SCHEDULERS)
def test_a_dry_run_shows_eight_nodes_of_eight(sage, monkeypatch, name):
    monkeypatch.setattr(os, "environ", os.environ | scheduler(name, 8, 3, "head", 1234, 8))
    assert find_nodes(os.environ).rank == 3
    status, printed = sage("train", "configs/sage_l_coco.py", "--devices", 64, "--dry-run")
    assert status == 0 and printed.splitlines()[-1] == (
        "node 7: torchrun --nnodes=8 --node-rank=7 --nproc-per-node=8 --master-addr=head "
        "--master-port=1234 -m sage train configs/sage_l_coco.py --devices 64"
    )


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--devices 64", "make 64 a node, but this one has room for 8"),
        ("--devices 7", "batch of 64 images cannot be shared equally among 7"),
        ("--devices 16 --nodes 2", "needs --node-rank and --master"),
        ("--devices 16 --nodes 3 --node-rank 0 --master head", "among 3 nodes"),
        ("--devices 16 --nodes 2 --node-rank 2 --master head", "Node 2 is not one of 2"),
    ],
)
def test_impossible_jobs_on_a_lone_eight_card_machine(sage, monkeypatch, options, words):
    monkeypatch.setattr(Cuda, "count", staticmethod(lambda: 8))
    status, printed = sage("train", "sage_l_coco", "--device", "cuda", *options.split())
    assert status == 1 and words in printed


def test_slurm_details():
    assert first_host("r[01-02]n[3,5],big1") == "r01n3" and first_host("a,b[1-2]") == "a"
    batch = {"SLURM_JOB_NUM_NODES": "2", "SLURM_JOB_NODELIST": "n[1-2]", "SLURM_JOB_ID": "70123"}
    nodes = find_nodes(batch)
    assert (nodes.master, nodes.port, nodes.needs_srun) == ("n1", 20123, True)
    with pytest.raises(SageError, match="ntasks-per-node"):
        find_nodes(batch | {"SLURM_LOCALID": "1"})


def test_a_slurm_batch_script_spreads_itself_with_srun(tmp_path):
    (tmp_path / "srun").write_text('#!/bin/sh\necho "$@"\n')
    (tmp_path / "srun").chmod(0o755)
    env = {"SLURM_JOB_NUM_NODES": 8, "SLURM_JOB_NODELIST": "n[1-8]"}
    env["PATH"] = f"{tmp_path}:{os.environ['PATH']}"
    with Job.train(tmp_path / "log", ["configs/sage_l_coco.py"], 64, env=env) as job:
        assert job.finish().split() == [
            *("--nodes=8", "--ntasks=8", "--ntasks-per-node=1", sys.executable),
            *("-m", "sage", "train", "configs/sage_l_coco.py", "--devices", "64"),
        ]


def two_nodes(name, tmp_path, options, folders=(ROOT, ROOT)):
    port = free_port()
    return [
        Job.train(
            tmp_path / f"log{n}", options, 2, env=scheduler(name, 2, n, "127.0.0.1", port), cwd=cwd
        )
        for n, cwd in enumerate(folders)
    ]


@pytest.mark.parametrize("name", SCHEDULERS)
def test_two_nodes_train_together(shapes, tmp_path, name):
    options = training(shapes, tmp_path / "run", "runtime.evaluations=1", steps=2)
    first, second = two_nodes(name, tmp_path, options)
    with first, second:
        assert "on 2 x " in first.finish() and second.finish() == ""
    assert final_state(tmp_path / "run")[0]["step"] == 2


def test_nodes_must_share_the_work_directory(shapes, tmp_path):
    folders = tmp_path / "a", tmp_path / "b"
    for folder in folders:
        folder.mkdir()
    first, second = two_nodes("torchrun", tmp_path, training(shapes, "run"), folders)
    with first, second:
        assert "a folder that all nodes share" in first.finish(1)


@pytest.mark.parametrize(("fault", "words"), [("kill", "died"), ("hang", "made no progress")])
def test_a_dead_or_stuck_rank_on_another_node_is_named(shapes, tmp_path, fault, words):
    hook = f"custom_hooks=[{{'type': 'Fault', 'kind': '{fault}', 'step': 2, 'rank': 1}}]"
    settings = [hook, "custom_imports.imports=tests.engine.faults", "runtime.stuck_after=15"]
    first, second = two_nodes("torchrun", tmp_path, training(shapes, tmp_path / "run", *settings))
    with first, second:
        line = next(line for line in first.finish(1).splitlines() if line.startswith("error"))
        assert line.startswith("error: Rank 1 on ") and words in line
        assert "Traceback" not in first.output and "Rank 1 on " in second.finish(1)


def test_dist_test_scores_as_training_did(model_file, tmp_path):
    command = [
        ROOT / "tools/dist_test.sh",
        "instance",
        model_file,
        2,
        "--out",
        tmp_path / "out.json",
    ]
    with Job(tmp_path / "log", command) as job:
        assert job.finish().count("mask_ap50") == 1
    expected = json.loads(model_file.with_name("metrics.json").read_text())
    assert json.loads((tmp_path / "out.json").read_text()) == pytest.approx(expected, abs=1e-3)
