import json
import shutil
from html.parser import HTMLParser

import pytest

from sage.engine.train import train
from tests.engine.test_runs import crash
from tests.helpers import edit_json, tiny_recipe

NAME = "<script>alert(1)</script>\"'&"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.addresses, self.texts = set(), [], []
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.texts.append(text)


def test_the_report_stands_alone_spans_a_resume_and_keeps_names_as_text(shapes, tmp_path):
    data = shutil.copytree(shapes, tmp_path / "<b>data")
    for path in data.glob("annotations/*"):
        edit_json(
            path, lambda content: [c.update(name=NAME + c["name"]) for c in content["categories"]]
        )
    runtime = {"log_every": 1, "checkpoint_every": 2, "evaluations": 2}
    recipe = tiny_recipe(
        {"data.root": str(data), "work_dir": str(tmp_path / "<i>"), "train.steps": 8}
    )
    crash(recipe := recipe.changed({"runtime": runtime}), 6)
    assert "step 4 of 8" in (tmp_path / "<i>/report.html").read_text()
    files = train(recipe).files
    rows = [json.loads(line) for line in files.history.read_text().splitlines()]
    assert [row["step"] for row in rows if "loss" in row] == [*range(1, 9)]

    page = Page(files.report)
    assert "script" not in page.tags and NAME + "square" in page.texts and "SAGE: <i>" in page.texts
    assert len(page.addresses) == 7 and all(a.startswith("data:") for a in page.addresses)
    assert {"Schedules", "Learning rate", "stride 32", "mask_ap of each class"} < {*page.texts}
    scores = [float(text.split()[-1]) for text in page.texts if ".png: mask_ap" in text]
    assert len(scores) == 3 and scores == sorted(scores)


def test_tensorboard_gets_the_losses_and_the_scores(shapes, tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    back_ends = {"vis_backends": [{"type": "TensorboardVisBackend"}]}
    train(
        tiny_recipe({"data.root": str(shapes), "work_dir": str(tmp_path), "visualizer": back_ends})
    )
    (log,) = tmp_path.rglob("events.out.*")
    assert {"loss", "lr", "val/mask_ap"} < {
        *events.EventAccumulator(str(log)).Reload().Tags()["scalars"]
    }
