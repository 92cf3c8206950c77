"""However a step is spread, it is the same step. These use real processes on gloo."""

import json
import signal
import subprocess
import sys
from importlib.util import find_spec

import pytest
import torch

from sage.data.loader import Stream
from sage.device import select_device
from sage.engine.cluster.group import Group
from sage.models.file import read_model
from tests.engine import ranks
from tests.engine.jobs import ROOT, Job, final_state, training
from tests.helpers import assert_same, assert_same_gradients

needs_deepspeed = pytest.mark.skipif(not find_spec("deepspeed"), reason="needs DeepSpeed")
NAMES = [name for name in ranks.STRATEGIES if find_spec("deepspeed") or "zero" not in name]


def launch(processes, *words):
    """The command that runs a module once a rank."""
    code = (
        "import sys; from sage.engine.cluster import launch, nodes;"
        f"launch.launch(nodes.Nodes(rank=0), {processes}, sys.argv[1:])"
    )
    return [sys.executable, "-c", code, *words]


@pytest.fixture(scope="module")
def two_ranks(shapes, tmp_path_factory):
    out = tmp_path_factory.mktemp("ranks")
    with Job(out / "log", launch(2, ranks.__name__, shapes, out, *NAMES)) as job:
        job.finish()
    return out


@pytest.fixture(scope="module")
def one_rank(shapes):
    return ranks.run(shapes, {}, select_device("cpu", "fp32"), Group())


@pytest.mark.parametrize("name", NAMES)
def test_two_ranks_follow_one(two_ranks, one_rank, name):
    (reports, states), (other_reports, other_states) = (
        torch.load(two_ranks / f"{name}_{rank}.pt") for rank in (0, 1)
    )
    assert [report["skipped"] for report in reports] == [False, False, True, False, False]
    assert [report["stop"] for report in other_reports] == [False, False, False, True, False]
    for index in (0, 1, 3, 4):
        assert reports[index] == other_reports[index]
        assert reports[index]["losses"] == pytest.approx(one_rank[0][index]["losses"], rel=1e-3)
        assert reports[index]["gradient_norm"] == pytest.approx(
            one_rank[0][index]["gradient_norm"], rel=2e-3
        )

    def gradients(state):  # after one step, the first moments are these times a tenth
        return {key: tensor for key, tensor in state.items() if key.startswith("exp_avg/")}

    assert_same_gradients(gradients(states[0][1]), gradients(one_rank[1][0][1]))
    assert_same(states[2][1], states[1][1])  # the skipped step
    torch.testing.assert_close(states[-1], other_states[-1], atol=0, rtol=0)
    torch.testing.assert_close(states[-1], one_rank[1][-1], atol=1e-4, rtol=0)


@needs_deepspeed
def test_a_run_moves_between_strategies_and_device_counts(sage, shapes, tmp_path):
    """Begun on one process, then finished by two under ZeRO-3, which also scores and saves."""
    settings = ["optimizer.lr=1e-4", "runtime.checkpoint_every=3", "runtime.evaluations=1"]
    work = tmp_path / "run"
    assert sage("train", *training(shapes, work, *settings))[0] == 0
    _, expected = final_state(work)
    (work / "checkpoints/step_000000006.safetensors").unlink()
    with Job.train(tmp_path / "log", training(shapes, work, *settings, "runtime.zero=3"), 2) as job:
        assert "Resumed at step 3" in job.finish() and "is deprecated" not in job.output
    position, found = final_state(work)
    assert position["step"] == 6 and "mask_ap" in position["metrics"]
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)


PAPERS = """
import sys
from pathlib import Path
from sage.engine.cluster.group import joined
from sage.engine.evaluation import read_checked
from sage.engine.runner import SageRunner
from sage.tasks import get_task
from tests.helpers import tiny_recipe

CASES = {
    "ospc": {},
    "emlr": {"runtime.zero": 2},
    "saf_sd": {"runtime.zero": 1, "optimizer.type": "SGD"},
}
if __name__ == "__main__":
    with joined("cpu", "fp32") as (device, group):
        for name, data in zip(CASES, map(Path, sys.argv[1:])):
            options = CASES[name] | {"optimizer.lr": 1e-5, "work_dir": f"{name}_{group.size}"}
            alone = {} if group.size > 1 else {"runtime.zero": 0}
            recipe = tiny_recipe(options | alone | {"train.steps": 5}, name)
            SageRunner(recipe, read_checked(get_task(name), data, group), device, group).train()
"""


@needs_deepspeed
def test_epochs_stages_and_sgd_are_the_same_on_two_ranks(generated, tmp_path):
    (tmp_path / "papers.py").write_text(PAPERS)
    words = ["papers", *map(generated, ("ospc", "emlr", "saf_sd"))]
    for command in ([sys.executable, "-m", *words], launch(2, *words)):
        with Job(tmp_path / "log", command, cwd=tmp_path) as job:
            job.finish()
    for name in ("ospc", "emlr", "saf_sd"):
        one, two = (read_model(tmp_path / f"{name}_{n}/last.safetensors")[1] for n in (1, 2))
        torch.testing.assert_close(one, two, atol=1e-4, rtol=2e-3)


LEAVE = """
import contextlib, sys, weakref
from sage.engine.cluster.group import joined
from sage.errors import Stopped

with contextlib.suppress(Stopped), joined("cpu") as (device, group), group.together():
    hosts = weakref.ref(group.hosts)
    if sys.argv[1] == "stopped":
        raise Stopped
print("freed:", hosts() is None)
"""


@pytest.mark.parametrize("end", ["finished", "stopped"])
def test_leaving_frees_the_group_whose_threads_could_abort_the_exit(tmp_path, end):
    (tmp_path / "leave.py").write_text(LEAVE)
    with Job(tmp_path / "log", launch(1, "leave", end), cwd=tmp_path) as job:
        assert "freed: True" in job.finish()


FRAGILE = """
import atexit, os
import sage.cli

class Fragile:
    def __del__(self, abort=os.abort):
        abort()

def main(argv):
    atexit.register(print, "cleaned up")
    return 143

fragile, sage.cli.main = Fragile(), main
sage.cli.run_and_exit()
"""


def test_a_rank_keeps_its_status_whatever_happens_in_teardown(tmp_path):
    command, rank = [sys.executable, "-c", FRAGILE], {"TORCHELASTIC_RUN_ID": "job"}
    with Job(tmp_path / "log", command, rank) as job:
        assert "cleaned up" in job.finish(143)
    with Job(tmp_path / "log", command) as job:
        job.finish(-signal.SIGABRT)


SCORE = """
import sys, json
from pathlib import Path
from sage.engine.cluster.group import joined
from sage.engine.evaluation import evaluate
from sage.inference.predictor import Predictor
from sage.models.file import load_model

with joined("cpu") as (device, group):
    predictor = Predictor(load_model(Path(sys.argv[1])), device)
    predictor.batch = 1
    samples = list(predictor.task.read(Path(sys.argv[2])).splits["train"])
    scores = [evaluate(predictor, samples[:count], group) for count in (1, 2, 7)]
    group.on_main(lambda: Path(sys.argv[3]).write_text(json.dumps(scores)))
"""


def test_evaluation_is_the_same_on_any_number_of_ranks(sage, shapes, tmp_path):
    sage("train", *training(shapes, tmp_path / "run", "runtime.evaluations=1", steps=40))
    (tmp_path / "score.py").write_text(SCORE)
    scores = []
    for count in (1, 2, 3):
        words = ["score", tmp_path / "run/last.safetensors", shapes, tmp_path / "scores.json"]
        with Job(
            tmp_path / "log",
            launch(count, *words) if count > 1 else [sys.executable, "-m", *words],
            cwd=tmp_path,
        ) as job:
            job.finish()
        scores.append(json.loads((tmp_path / "scores.json").read_text()))
    assert scores[0] == scores[1] == scores[2] and scores[0][2]["box_ar100"] > 0.02


def test_the_shards_of_64_ranks_are_disjoint_and_complete():
    streams = [Stream(range(1280), None, 0, 64, 1, rank, 64) for rank in range(64)]
    seen = [
        s.index(position) for step in range(20) for s in streams for position in s.positions(step)
    ]
    assert sorted(seen) == list(range(1280))


AS_RANK_0_OF_64 = """
import sys
from pathlib import Path
import torch.distributed as dist
from torch.testing._internal.distributed.fake_pg import FakeStore
from sage.device import select_device
from sage.engine.cluster.group import Group
from sage.engine.fast_step import FastStep
from sage.engine.recipe import load_recipe
from sage.engine.runner import make_stream
from sage.models.model import Model
from sage.tasks import get_task

dist.init_process_group("fake", rank=0, world_size=64, store=FakeStore())
recipe, group = load_recipe("sage_l_coco", {"image.size": 64}), Group(0, 64, connected=True)
dataset = get_task(recipe.task).read(Path(sys.argv[1]))
step = FastStep(Model(recipe.spec(dataset.classes)), recipe, select_device("cpu"), group, 100_000)
(batch,) = make_stream(recipe, dataset, group)[50_000]
report = step([batch], 50_000)()
print(len(batch["images"]), step.model.backbone.vit.depth, report.skipped, report.gradient_norm > 0)
"""


def test_sage_l_takes_a_step_as_rank_0_of_64(shapes):
    printed = subprocess.check_output([sys.executable, "-c", AS_RANK_0_OF_64, shapes], cwd=ROOT)
    assert printed.split() == [b"1", b"24", b"False", b"True"]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")
def test_graphs_stay_on_in_a_one_rank_nccl_group(shapes, tmp_path):
    options = [*training(shapes, tmp_path / "run", "runtime.graphs=True"), "--device", "cuda"]
    with Job(tmp_path / "log", launch(1, "sage", "train", *options)) as job:
        assert "graphs" in job.finish() and "Running without" not in job.output
