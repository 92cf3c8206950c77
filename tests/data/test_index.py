import shutil

import pytest

from sage.data import index, opening, parallel
from sage.errors import SageError
from sage.tasks import TASKS, get_task
from tests.helpers import edit_json


@pytest.fixture(autouse=True)
def as_if_large(monkeypatch):
    monkeypatch.setattr(index, "FEWEST_FILES", 0)
    monkeypatch.setattr(parallel, "PROCESSES_FROM", 0)


@pytest.mark.parametrize("task", TASKS)
def test_the_second_reading_comes_whole_from_the_index(generated, tmp_path, monkeypatch, task):
    root = shutil.copytree(generated(task), tmp_path / "data")
    first = get_task(task).read(root)
    monkeypatch.delattr(opening, "_choose")
    second = get_task(task).read(root)
    for name in ("classes", "notes", "fingerprint", "held_out", "format"):
        assert getattr(first, name) == getattr(second, name)
    for use, split in first.splits.items():
        assert repr(list(split)) == repr(list(second.splits[use]))


def test_a_changed_folder_or_a_damaged_index_is_read_again(shapes, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    root, read = shutil.copytree(shapes, tmp_path / "data"), get_task("detect").read
    count = len(read(root).samples.objects)
    edit_json(root / "annotations/instances_val.json", lambda c: c["annotations"].pop())
    assert len(read(root).samples.objects) == count - 1
    (kept,) = tmp_path.glob("cache/sage/*/*/samples.text.npy")
    kept.write_bytes(kept.read_bytes()[:-9])
    assert len(read(root).samples.objects) == count - 1
    (root / "val/val_00001.png").unlink()
    with pytest.raises(SageError, match="does not exist"):
        read(root)
