"""Timing a recipe's training step and prediction, on generated images and random weights."""

import json
import statistics
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

from sage.data.batch import Batch
from sage.data.sample import Classes
from sage.device import Device, select_device
from sage.engine.cluster.group import Group
from sage.engine.fast_step import FastStep
from sage.engine.recipe import Recipe
from sage.engine.runner import make_stream
from sage.inference.network import RECORD_AFTER, Network
from sage.models.model import Model
from sage.ops import rectified
from sage.tasks import get_task

CLASSES = 80
PROGRESS = 0.55
"""Here the default schedules give annealing strength 1 and a focal-to-VFL blend of 0.5."""
MATMUL_SIDE = 8192
_DISTINCT_STEPS = 4


def bench(recipe: Recipe, repeats: int, trace: Path | None = None) -> dict[str, Any]:
    """Median times, on the path that a full run of this recipe would take.

    `trace` is a file for the profile of one more step.
    """
    device = select_device(recipe.runtime.device, recipe.runtime.precision)
    steps, classes = _load_steps(recipe, device)
    torch.manual_seed(recipe.train.seed)
    if get_task(recipe.task).head_type == "query":
        classes = replace(classes, names=tuple(map(str, range(CLASSES))), ids=tuple(range(CLASSES)))
    spec = recipe.spec(classes)
    length = recipe.train.total_steps(images=118_000)
    step = FastStep(Model(spec), recipe, device, Group(), length)

    def train(turn: int) -> None:
        step(steps[turn % len(steps)], round(PROGRESS * length))

    # Each shape is met once before the clock starts: that is when it is compiled and recorded.
    firsts = {tuple(b.signature for b in batches): turn for turn, batches in enumerate(steps)}
    for turn in firsts.values():
        train(turn)
    step_ms = _median_ms(train, repeats, device)
    result = {
        "device": str(device),
        "path": step.path,
        "batch": recipe.train.batch,
        "size": recipe.image.size,
        "step_ms": step_ms,
        "images_per_s": 1000 * recipe.train.batch / step_ms,
        **device.peak_memories(),
    }
    if trace is not None:
        with device.profiling(trace):
            train(0)
        result |= kernels_in(trace)
    model, image = Model(spec), steps[0][0].map(lambda tensor: tensor[:1])
    result["matmul_share"] = _work(model, steps[0], device) / (step_ms / 1000) / matmul_rate(device)
    image = Batch({name: image[name] for name in ("images", "extents")})
    for name, progress in (("predict_ms", 1.0), ("predict_full_strength_ms", PROGRESS)):
        model.set_progress(progress)
        result[name] = _prediction_ms(Network(model, device), image, repeats)
    return result


def kernels_in(trace: Path) -> dict[str, float]:
    """How many kernels a GPU's trace holds, and their milliseconds. Empty for other devices."""
    content = json.loads(trace.read_bytes())
    events = content["traceEvents"] if isinstance(content, dict) else content  # as torch-npu's is
    times = [event["dur"] for event in events if event.get("cat") == "kernel"]
    return {"kernels": len(times), "kernel_ms": sum(times) / 1000} if times else {}


def step_work(recipe: Recipe, device: Device) -> float:
    """The floating-point operations of a step's matrix products, convolutions and attention."""
    steps, classes = _load_steps(recipe, device)
    return _work(Model(recipe.spec(classes)), steps[0], device)


def matmul_rate(device: Device) -> float:
    """Floating-point operations a second, in the device's working precision."""
    side = MATMUL_SIDE if device.asynchronous else MATMUL_SIDE // 8
    a, b = torch.randn(2, side, side, device=device.torch, dtype=device.dtype)
    return 2 * side**3 / (_median_ms(lambda _: a @ b, 9, device) / 1000)


def _work(model: Model, batches: list[Batch], device: Device) -> float:
    """Counted on two images, which BatchNorm needs, since every image costs the same."""
    model, pair = model.to(device.torch), batches[0].map(lambda tensor: tensor[:2])
    with FlopCounterMode(display=False) as counter, rectified.forms.kept_plain():
        with device.autocast():
            loss = torch.stack([*model(pair.to(device.torch), "loss").values()]).sum()
        torch.autograd.grad(
            loss, [p for p in model.parameters() if p.requires_grad], allow_unused=True
        )
    return counter.get_total_flops() * sum(len(b["images"]) for b in batches) / len(pair["images"])


def _prediction_ms(network: Network, image: Batch, repeats: int) -> float:
    for _ in range(RECORD_AFTER * (network.recorder is not None)):
        network(image)
    return _median_ms(lambda _: network(image), repeats, network.device)


def _load_steps(recipe: Recipe, device: Device) -> tuple[list[list[Batch]], Classes]:
    task = get_task(recipe.task)
    with tempfile.TemporaryDirectory() as folder:
        images = min(_DISTINCT_STEPS * recipe.train.batch, 64)
        task.generate(Path(folder), images, 1, recipe.image.size, crowded=True)
        dataset = task.read(Path(folder))
        stream = make_stream(recipe.changed({"image.scale": (1, 1)}), dataset, Group())
        steps = [stream[step] for step in range(_DISTINCT_STEPS)]
    if device.asynchronous:
        steps = [[batch.pin_memory() for batch in batches] for batches in steps]
    return steps, dataset.classes


def _median_ms(work: Callable[[int], object], repeats: int, device: Device) -> float:
    times = []
    for turn in range(repeats + 1):
        device.synchronize()
        started = time.perf_counter()
        work(turn)
        device.synchronize()
        times.append(time.perf_counter() - started)
    return 1000 * statistics.median(times[1:])
