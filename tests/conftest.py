import functools
import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from sage.cli import main
from sage.data.generated import write_instances
from sage.tasks import get_task

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

settings.register_profile("quick", max_examples=30, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share a slow fixture go to one process: those of a file, and those of `fitted`.

    The slowest go first, so that no process is left alone with them at the end.
    """

    def group(item):
        return "fitted" if "fitted" in item.fixturenames else item.path.stem

    items.sort(key=lambda item: (group(item) != "fitted", item.path.parent.name != "engine"))
    for item in items:
        item.add_marker(pytest.mark.xdist_group(group(item)))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    os.environ.setdefault("HF_HOME", str(Path.home() / ".cache/huggingface"))
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def real_data():
    """Small real datasets, which are not part of the project."""
    folder = Path(os.environ.get("SAGE_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("set SAGE_TEST_DATA to a folder of real datasets")
    return folder


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    root = tmp_path_factory.mktemp("shapes")
    write_instances(root, train=8, val=3, size=64)
    return root


@pytest.fixture(scope="session")
def model_file(tmp_path_factory, shapes):
    """An instance model after two steps, in its work directory."""
    work = tmp_path_factory.mktemp("run")
    options = ["--model", "tiny", "--size", "64", "--steps", "2", "--batch", "2"]
    assert (
        main(["train", "instance", "--data", str(shapes), "--work-dir", str(work), *options]) == 0
    )
    return work / "last.safetensors"


@pytest.fixture
def sage(capsys):
    """Run a command; returns its status and all that it printed."""

    def run(*words):
        capsys.readouterr()
        try:
            status = main([str(word) for word in words])
        except SystemExit as stop:
            status = stop.code
        printed = capsys.readouterr()
        return status, printed.out + printed.err

    return run


@pytest.fixture(scope="session")
def generated(tmp_path_factory):
    """The folder of a task's generated dataset."""

    @functools.cache
    def folder(task):
        root = tmp_path_factory.mktemp(task)
        get_task(task).generate(root, train=6, val=3, size=64)
        return root

    return folder


@pytest.fixture(scope="session")
def fitted(tmp_path_factory):
    """The finished run of a task that has learned three generated images by heart."""
    from sage.engine.train import train  # it imports Triton, which must see TRITON_INTERPRET
    from tests.helpers import tiny_recipe

    @functools.cache
    def run(task):
        root = tmp_path_factory.mktemp(f"fitted_{task}")
        get_task(task).generate(root / "data", train=3, val=1, size=64)
        still = {"scale": (1, 1), "flip": 0, "vertical_flip": 0, "colour": 0, "rotation": 0}
        options = {"train.steps": 200, "train.batch": 3, "image": still}
        places = {"data.root": str(root / "data"), "work_dir": str(root / "run")}
        return train(tiny_recipe(options | places, task))

    return run
