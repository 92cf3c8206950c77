"""Predictions as the data samples of MMDetection and MMSegmentation."""

from typing import Any

import numpy as np
import torch
from mmengine.structures import InstanceData, PixelData

from sage.data import masks
from sage.data.sample import Classes, Objects
from sage.data.targets import rotated_boxes

MOST_MASK_BYTES = 2**30


def of_objects(found: Objects, classes: Classes, size: tuple[int, int]) -> Any:
    from mmdet.structures import DetDataSample

    instances = InstanceData(bboxes=_floats(found.boxes), scores=_floats(found.scores))
    instances.labels = torch.from_numpy(found.labels.astype(np.int64))
    instances.label_names = [classes.names[label] for label in found.labels]
    instances.category_ids = torch.tensor(classes.ids)[instances.labels]
    if found.masks is not None:
        instances.masks = _masks(found.masks, size)
    if found.corners is not None:
        instances.polygons = _floats(found.corners)
        instances.bboxes = _floats(rotated_boxes(found.corners) * [1, 1, 1, 1, np.pi])
    if found.keypoints is not None:
        instances.keypoints = _floats(found.keypoints[..., :2])
        instances.keypoint_scores = _floats(found.keypoints[..., 2])
    return DetDataSample(pred_instances=instances)


def of_label_map(positions: np.ndarray) -> Any:
    from mmseg.structures import SegDataSample

    return SegDataSample(pred_sem_seg=pixel_data(data=positions.astype(np.int64)))


def pixel_data(**maps: np.ndarray) -> PixelData:
    return PixelData(**{name: torch.from_numpy(values)[None] for name, values in maps.items()})


def _masks(encoded: np.ndarray, size: tuple[int, int]) -> Any:
    """[N, H, W] bool or, if that is too large, COCO's run lengths, as MMDetection allows."""
    if len(encoded) * size[0] * size[1] > MOST_MASK_BYTES:
        return list(encoded)
    dense = np.zeros((len(encoded), size[1], size[0]), bool)
    for bitmap, mask in zip(dense, encoded, strict=True):
        window, x, y = masks.to_window(mask, size)
        bitmap[y : y + window.shape[0], x : x + window.shape[1]] = window
    return torch.from_numpy(dense)


def _floats(values: Any) -> torch.Tensor:
    return torch.from_numpy(np.array(values, np.float32))
