import json

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from sage.metrics.coco import STATISTICS
from sage.tasks import get_task


@pytest.mark.parametrize(
    ("task", "kind", "key"), [("detect", "box", "bbox"), ("instance", "mask", "segm")]
)
def test_score_reproduces_cocos_own_example(sage, real_data, tmp_path, task, kind, key):
    golden, out = real_data / "golden/coco", tmp_path / "metrics.json"
    results = golden / f"instances_val2014_fake{key}100_results.json"
    assert sage("score", task, golden / "instances_val2014_100.json", results, "--out", out)[0] == 0
    expected = json.loads((golden / "expected_pycocotools.json").read_text())[key]
    found = json.loads(out.read_text())
    assert [found[f"{kind}_{name}"] for name in STATISTICS] == pytest.approx(expected, abs=1e-6)


def score(tmp_path, truth, results, task="instance"):
    for name, content in (("truth", truth), ("results", results)):
        (tmp_path / name).write_text(json.dumps(content))
    return get_task(task).score_files(tmp_path / "truth", tmp_path / "results")


@pytest.fixture
def truth(shapes):
    return json.loads((shapes / "annotations/instances_train.json").read_text())


def test_noisy_boxes_score_as_in_pycocotools(tmp_path, truth):
    rng = np.random.default_rng(0)
    truth["annotations"][0]["iscrowd"] = 1
    results = [
        {
            "image_id": entry["image_id"],
            "category_id": entry["category_id"],
            "bbox": (entry["bbox"] + rng.normal(0, 1.5, 4)).tolist(),
            "score": round(rng.random(), 1),
        }
        for entry in truth["annotations"] * 2
    ]
    found = score(tmp_path, truth, results, "detect")
    labels = COCO(tmp_path / "truth")
    reference = COCOeval(labels, labels.loadRes(results), "bbox")
    reference.evaluate(), reference.accumulate(), reference.summarize()
    assert [found.get(f"box_{name}", -1) for name in STATISTICS] == pytest.approx(reference.stats)


def test_perfect_results_score_one_even_with_annotation_ids_of_zero(tmp_path, truth):
    for entry in truth["annotations"]:
        entry["id"] = 0
    found = score(tmp_path, truth, [entry | {"score": 1} for entry in truth["annotations"]])
    assert found["mask_ap"] == pytest.approx(1) and found["box_ap"] == pytest.approx(1)


def test_no_results_score_zero(tmp_path, truth):
    found = score(tmp_path, truth, [])
    assert found["mask_ap"] == found["box_ap"] == 0
