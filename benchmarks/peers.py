"""The public code that SAGE is compared with. Each function times both sides in one process."""

import contextlib
import io
import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import torch
import torch.nn.functional as F

from sage.data import masks
from sage.data.loader import Stream
from sage.data.warp import ImageSettings
from sage.device import Device
from sage.ops import deformable
from sage.ops.deformable.plans import following_plans
from sage.ops.grids import cell_centres
from sage.tasks import get_task

KINDS = ("photos", "scoring", "maps")


def seconds(work: Callable[[], object], repeats: int = 3) -> float:
    """The median, after one call to warm up."""
    times = []
    for _ in range(repeats + 1):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return statistics.median(times[1:])


def prepare(root: Path, kind: str) -> tuple[Path, ...]:
    """Generated files, as the arguments of the function that times this kind of work."""
    rng, labels = np.random.default_rng(0), root / "annotations/instances_train.json"
    if kind == "maps":
        get_task("pdfnet").generate(root, 200, 1, 352)
        (root / "maps").mkdir()
        for path in (root / "masks/train").iterdir():
            cv2.imwrite(
                str(root / "maps" / path.name), cv2.blur(cv2.imread(str(path), 0), (25, 25))
            )
        return root / "masks/train", root / "maps"
    get_task("instance").generate(
        root, *((50, 1, 576) if kind == "photos" else (1000, 1, 128)), True
    )
    content = json.loads(labels.read_text())
    if kind == "scoring":
        found = [e | {"score": rng.random()} for e in content["annotations"] for _ in range(5)]
        (root / "found").write_text(json.dumps(found))
        return labels, root / "found"
    for image in content["images"]:  # as COCO has them: JPEGs and polygons
        picture = cv2.imread(str(root / "train" / image["file_name"]))
        image["file_name"] += ".jpg"
        cv2.imwrite(str(root / "train" / image["file_name"]), picture)
    for entry in content["annotations"]:
        bitmap = np.ascontiguousarray(masks.decode(entry["segmentation"], (576, 576)))
        outline = max(
            cv2.findContours(bitmap, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0], key=len
        )
        entry["segmentation"] = [outline[:: len(outline) // 24 + 1].ravel().tolist()]
    labels.write_text(json.dumps(content))
    return root, labels, root / "train"


def large_scale_jitter(root: Path, labels: Path, images: Path, count: int = 200) -> dict:
    """Images a second on one core, at 1024 px with masks, from the file to padded tensors."""
    from mmdet.datasets import CocoDataset
    from mmengine.registry import DefaultScope

    cv2.setNumThreads(0)
    task, settings = get_task("instance"), ImageSettings(size=1024, scale=(0.1, 2.0))
    dataset = task.read(root)

    def augment(sample, rng):
        return task.augment(settings, dataset.classes, sample, rng)

    stream = Stream(dataset.splits["train"], augment, 0, batch=2, micro_batch=2)
    pipeline = [  # that of its Mask2Former for COCO instances, which pads later, on the device
        {"type": "LoadImageFromFile", "to_float32": True},
        {"type": "LoadAnnotations", "with_bbox": True, "with_mask": True},
        {"type": "RandomFlip", "prob": 0.5},
        {"type": "RandomResize", "scale": (1024, 1024), "ratio_range": (0.1, 2.0)}
        | {"resize_type": "Resize", "keep_ratio": True},
        {"type": "RandomCrop", "crop_size": (1024, 1024), "crop_type": "absolute"}
        | {"recompute_bbox": True, "allow_negative_crop": True},
        {"type": "FilterAnnotations", "min_gt_bbox_wh": (1e-5, 1e-5), "by_mask": True}
        | {"keep_empty": False},
        {"type": "PackDetInputs"},
    ]
    with DefaultScope.overwrite_default_scope("mmdet"), contextlib.redirect_stdout(io.StringIO()):
        theirs = CocoDataset(
            ann_file=str(labels),
            data_prefix={"img": str(images)},
            metainfo={"classes": dataset.classes.names},
            pipeline=pipeline,
        )

    def run_theirs():
        np.random.seed(0)
        for index in range(count):
            theirs[index % len(theirs)]

    def run_ours():
        for step in range(count // 2):
            stream[step]

    return {"sage": count / seconds(run_ours), "peer": count / seconds(run_theirs)}


def coco_scoring(truth: Path, results: Path) -> dict:
    """Seconds to score masks from files."""
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    def theirs():
        with contextlib.redirect_stdout(io.StringIO()):
            labels = COCO(truth)
            found = labels.loadRes(json.loads(results.read_text()))
            for kind in ("segm", "bbox"):
                evaluation = COCOeval(labels, found, kind)
                evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()

    ours = seconds(lambda: get_task("instance").score_files(truth, results), 1)
    return {"sage": ours, "peer": seconds(theirs, 1)}


def saliency_scoring(masks: Path, maps: Path) -> dict:
    """Seconds for MAE and the S, E, F and weighted F measures, from files."""
    import py_sod_metrics as sod

    def theirs():
        metrics = [
            sod.MAE(),
            sod.Smeasure(),
            sod.Emeasure(),
            sod.Fmeasure(),
            sod.WeightedFmeasure(),
        ]
        for path in sorted(masks.iterdir()):
            pair = [cv2.imread(str(p), cv2.IMREAD_GRAYSCALE) for p in (maps / path.name, path)]
            for metric in metrics:
                metric.step(*pair)
        return [metric.get_results() for metric in metrics]

    ours = seconds(lambda: get_task("pdfnet").score_files(masks, maps), 1)
    return {"sage": ours, "peer": seconds(theirs, 1)}


def deformable_attention(device: Device, side: int) -> dict:
    """Milliseconds for an encoder layer's sampling of two images, forward and backward."""
    deformable.forms.choose(device.torch)
    shapes = tuple((side // stride, side // stride) for stride in (8, 16, 32))
    keys = sum(height * width for height, width in shapes)
    centres, dtype = cell_centres(shapes, device.torch), device.dtype
    value, plan = (
        (2 * torch.randn(shape, device=device.torch, dtype=dtype)).requires_grad_()
        for shape in ((2, keys, 8, 32), (2, keys, 3 * 8 * 3 * 4))
    )

    @following_plans
    def usual(value, shapes, locations, weights):
        """Every level's samples are stacked, weighted and summed."""
        planes = value.float().permute(0, 2, 3, 1).flatten(0, 1)
        levels = planes.split([h * w for h, w in shapes], -1)
        grids = (2 * locations - 1).transpose(1, 2).flatten(0, 1).unbind(2)
        samples = [
            F.grid_sample(level.unflatten(-1, shape), grid, align_corners=False)
            for level, shape, grid in zip(levels, shapes, grids, strict=True)
        ]
        shares = weights.transpose(1, 2).flatten(0, 1).flatten(2)[:, None]
        return (torch.stack(samples, -2).flatten(-2) * shares).sum(-1)

    def milliseconds(attend):
        def work():
            out = attend(value, shapes, centres, plan)
            torch.autograd.grad(out, (value, plan), torch.ones_like(out))
            device.synchronize()

        return 1000 * seconds(work, 5)

    return {"sage": milliseconds(deformable.deformable_attention), "peer": milliseconds(usual)}


def mask2former_step(device: Device, size: int, batch: int, repeats: int) -> float:
    """Milliseconds for a step of transformers' Mask2Former on Swin-B: 80 classes, seven masks an
    image, random weights, and the same precision, clipping and fused AdamW as SAGE's step."""
    from transformers import Mask2FormerConfig, Mask2FormerForUniversalSegmentation, SwinConfig

    swin = SwinConfig(
        embed_dim=128,
        depths=[2, 2, 18, 2],
        num_heads=[4, 8, 16, 32],
        window_size=12,
        out_features=[f"stage{k}" for k in range(1, 5)],
    )
    config = Mask2FormerConfig(backbone_config=swin, num_labels=80)
    model = Mask2FormerForUniversalSegmentation(config).to(device.torch).train()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    images = torch.randn(batch, 3, size, size, device=device.torch)
    masks = F.interpolate(torch.rand(batch, 7, 8, 8, device=device.torch), size).gt(0.8).float()
    labels = torch.randint(80, (batch, 7), device=device.torch)

    def work():
        with device.autocast():
            loss = model(images, mask_labels=list(masks), class_labels=list(labels)).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.01)
        optimizer.step(), optimizer.zero_grad()
        device.synchronize()

    return 1000 * seconds(work, repeats)
