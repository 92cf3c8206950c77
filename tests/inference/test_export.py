import json

import cv2
import numpy as np
import pytest
import torch

import sage
from sage.data.images import read_image
from sage.errors import SageError
from sage.inference import export
from sage.tasks import TASKS, get_task

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")


# An export takes a minute, and the manual's example makes and checks that of `instance`.
@pytest.mark.parametrize("name", [n for n in TASKS if n != "instance" and not get_task(n).refusal])
def test_an_export_is_standard_and_agrees_with_pytorch_at_any_batch_size(fitted, tmp_path, name):
    runner, path = fitted(name), tmp_path / "model.onnx"
    model, photos = sage.load(runner.files.last), [*map(read_image, runner.dataset.splits["train"])]
    photos = [*photos, *(photo[:40] for photo in photos)]
    assert export.export(model.net, path, photos) < 1e-3

    graph = onnx.load(path)
    onnx.checker.check_model(graph)
    assert {node.domain for node in graph.graph.node} == {""} and not graph.functions
    assert sage.__path__[0].encode() not in path.read_bytes()
    metadata = {entry.key: entry.value for entry in graph.metadata_props}
    assert tuple(json.loads(metadata["class_names"])) == model.class_names

    # As a stranger would use it: from its metadata alone, and on one image.
    session, how = onnxruntime.InferenceSession(path), json.loads(metadata["preprocessing"])
    inputs = {"images": cv2.resize(photos[0], (how["width"], how["height"]))[None]}
    inputs |= {"extents": np.ones((1, 2), "f4")} if "extents" in how else {}
    found = dict(zip(json.loads(metadata["outputs"]), session.run(None, inputs), strict=True))
    expected = model.predict(photos[0], 0.0)
    if "boxes" in found:
        best = found["scores"][0].argmax()
        nearest = torch.cdist(
            expected.pred_instances.bboxes[:3], torch.tensor(64 * found["boxes"][:, best])
        )
        assert nearest.min() < 2
    elif "pred_sem_seg" in expected and "scores" in found:
        classes = cv2.resize(found["scores"][0].transpose(1, 2, 0), (64, 64)).argmax(-1)
        assert (classes == expected.pred_sem_seg.data[0].numpy()).mean() > 0.98


def test_a_wrong_export_is_not_kept(fitted, tmp_path, monkeypatch):
    monkeypatch.setattr(export, "TOLERANCE", -1)
    with pytest.raises(SageError, match="differs from PyTorch"):
        sage.load(fitted("classify").files.last).export(tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_an_export_replaces_no_model(sage, model_file):
    assert "ends in .onnx" in sage("export", model_file, "--out", model_file)[1]
