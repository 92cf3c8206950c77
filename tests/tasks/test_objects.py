import numpy as np
import pytest
import torch

from sage.data import masks
from sage.data.targets import object_targets
from sage.data.warp import ImageSettings, Warp
from sage.tasks import get_task
from sage.tasks.base import Look


@pytest.mark.parametrize("settings", [ImageSettings(size=352), ImageSettings(test_size=(301, 500))])
def test_training_targets_decode_back_to_their_labels(shapes, settings):
    task = get_task("instance")
    dataset, found = task.read(shapes), {}
    for sample in dataset.splits["val"]:
        warp = Warp.for_testing(sample.size, settings)
        targets = object_targets(sample.objects, warp, with_masks=True)
        outputs = {name: torch.from_numpy(rows) for name, rows in targets.items()}
        outputs |= {"masks": outputs["masks"] - 127.5, "scores": torch.ones(len(sample.objects))}
        found[sample.id] = task.decode([Look(warp, outputs)], sample, dataset.classes, 0.3)
        assert np.sort(found[sample.id].boxes, 0) == pytest.approx(
            np.sort(sample.objects.boxes, 0), abs=0.01
        )
    metrics = task.score(dataset.splits["val"], found, dataset.classes)
    assert metrics["mask_ap"] == pytest.approx(1) and metrics["box_ap"] == pytest.approx(1)


def test_a_drawing_tints_the_objects_and_nothing_far_from_them(shapes):
    task = get_task("instance")
    dataset = task.read(shapes)
    objects = dataset.splits["val"][0].objects[:1]
    drawn = np.asarray(task.draw(np.zeros((64, 64, 3), np.uint8), objects, dataset.classes))
    left, top, right, bottom = (objects.boxes[0] * 6).astype(int)
    assert drawn[top:bottom, left:right].any(-1).mean() > 0.3
    assert not drawn[bottom + 2 :].any() and not drawn[:, : max(left - 2, 0)].any()


@pytest.mark.parametrize("size", [(1, 1), (7, 9), (1500, 800)])
def test_masks_encoded_together_are_those_of_pycocotools(size):
    rng = np.random.default_rng(0)
    bitmaps = np.stack([rng.random(size) < share for share in (0, 1, 0.5, 0, 1e-5, 0.9999, 1)])
    owners, x, y = np.diff(bitmaps, prepend=False, append=False).nonzero()
    assert masks.from_edges(owners, x * size[1] + y, len(bitmaps), size) == masks.encode(bitmaps)
