"""A check of this machine, as a report to paste into a bug."""

import math
import os
import platform
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib import metadata
from pathlib import Path

import torch
import torch.nn.functional as F

from sage import __version__
from sage.device import KINDS, Device, select_device
from sage.device.environment import ASCEND, REPORTED_PACKAGES
from sage.engine.cluster.group import Group
from sage.engine.fast_step import GRAPHS_AFTER, FastStep
from sage.engine.recipe import load_recipe
from sage.engine.runner import make_stream
from sage.errors import SageError, first_line
from sage.inference.predictor import Predictor
from sage.models.model import Model
from sage.ops.fast import OPERATORS
from sage.ops.forms import Forms
from sage.tasks import get_task


def examine(kind: str) -> Iterator[tuple[str, str, bool]]:
    """(subject, finding, whether it is well), as each is found. No path or host name is in them."""
    yield "sage", __version__, True
    yield "python", f"{platform.python_version()} on {platform.platform()}", True
    installed = {d.name.lower().replace("_", "-"): d.version for d in metadata.distributions()}
    for package in REPORTED_PACKAGES:
        yield package, installed.get(package, "not installed"), True
    for name in ASCEND.keys() & os.environ.keys():
        yield name, os.environ[name], True
    for name, found in KINDS.items():
        yield _attempt(f"{name} devices", lambda: str(found.count()))  # noqa: B023
    try:
        device = select_device(kind)
    except SageError as error:
        yield "device", str(error), False
        return
    yield "device", str(device), True
    for forms in OPERATORS:
        if device.kind in forms.faster:
            yield _attempt(forms.name.lower(), partial(_fast_form, forms, device))
    yield _attempt("attention", lambda: _attention(device))
    yield _attempt("AdamW", lambda: _adamw(device))
    yield _attempt("training", lambda: _training(device))


def _attempt(subject: str, check: Callable[[], str]) -> tuple[str, str, bool]:
    try:
        return subject, check(), True
    except Exception as error:
        return subject, f"{type(error).__name__}: {first_line(error)}", False


def _fast_form(forms: Forms, device: Device) -> str:
    try:
        forms.checked(device.torch, device.dtype)
    except ModuleNotFoundError as error:
        return f"plain, which is slower: {error.name} is not installed"
    return "the fast form agrees with the plain one"


def _attention(device: Device) -> str:
    query, key, value = torch.randn(3, 2, 4, 48, 32).to(device.dtype).float()
    visible = (torch.rand(2, 1, 48, 48) < 0.5) | torch.eye(48, dtype=torch.bool)
    expected = (query @ key.mT / 32**0.5).masked_fill(~visible, -math.inf).softmax(-1) @ value
    query, key, value, visible = (t.to(device.torch) for t in (query, key, value, visible))
    with device.autocast():
        found = F.scaled_dot_product_attention(query, key, value, visible)
    torch.testing.assert_close(found.float().cpu(), expected, atol=0.03, rtol=0)
    return "the fused form agrees with the plain one"


def _adamw(device: Device) -> str:
    start, gradient = torch.randn(2, 1000)
    results = []
    for place, fused in ((device.torch, True), (torch.device("cpu"), False)):
        weight = start.to(place, copy=True)
        weight.grad = gradient.to(place, copy=True)
        torch.optim.AdamW([weight], 0.1, fused=fused).step()
        results.append(weight.cpu())
    torch.testing.assert_close(*results, atol=1e-5, rtol=0)
    return "the fused form agrees with the plain one"


def _training(device: Device) -> str:
    recipe = load_recipe("instance", {"model.size": "tiny", "image.size": 64, "train.batch": 2})
    task = get_task(recipe.task)
    with tempfile.TemporaryDirectory() as folder:
        task.generate(Path(folder), 2, 1, recipe.image.size)
        dataset = task.read(Path(folder))
        torch.manual_seed(0)
        model = Model(recipe.spec(dataset.classes))
        step = FastStep(model, recipe, device, Group(), GRAPHS_AFTER)
        batches, started = make_stream(recipe, dataset, Group())[0], time.perf_counter()
        losses = [sum(step(batches, index)().losses.values()) for index in range(8)]
        seconds = time.perf_counter() - started
        list(Predictor(model, device, workers=0).predict(dataset.splits["val"]))
    summary = f"the loss went from {losses[0]:.1f} to {losses[-1]:.1f} in 8 steps"
    if not losses[-1] < losses[0]:
        raise RuntimeError(summary)
    return f"{summary} ({step.path}, {seconds:.1f} s, {device.peak_memory_gib():.2f} GiB)"
