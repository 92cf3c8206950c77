"""Small models and batches that several test files use."""

import json

import torch

from sage.data.sample import Classes
from sage.device import select_device
from sage.engine.cluster.group import Group
from sage.engine.fast_step import FastStep
from sage.engine.recipe import load_recipe
from sage.engine.runner import make_stream
from sage.models.model import Model
from sage.tasks import get_task

CLASSES = Classes(("circle", "square", "triangle"), (1, 2, 3))


def tiny_recipe(options=None, name="instance"):
    small = {
        "model.size": "tiny",
        "image.size": 64,
        "train.batch": 2,
        "train.steps": 4,
        "runtime.device": "cpu",
        "runtime.precision": "fp32",
        "runtime.evaluations": 1,
    }
    return load_recipe(name, small | (options or {}))


def tiny_model(recipe, classes=CLASSES):
    """With every weight moved off its start, so that no zero hides a path."""
    torch.manual_seed(0)
    model = Model(recipe.spec(classes))
    shake(model)
    return model


@torch.no_grad()
def shake(module, amount=0.05):
    for parameter in module.parameters():
        parameter.add_(amount * torch.randn_like(parameter))
    return module


def stream_of(recipe, root):
    return make_stream(recipe, get_task(recipe.task).read(root), Group())


def tiny_step(recipe, device=None):
    device = device or select_device("cpu", recipe.runtime.precision)
    return FastStep(tiny_model(recipe), recipe, device, Group(), recipe.train.steps)


def gradients(model, loss):
    names, parameters = zip(*model.named_parameters(), strict=True)
    found = torch.autograd.grad(loss, parameters, retain_graph=True, materialize_grads=True)
    return dict(zip(names, found, strict=True))


def assert_same(a, b, tolerance=0.0):
    """Dictionaries of tensors agree to `tolerance` times the largest value in either."""
    scale = max(float(tensor.detach().float().abs().max()) for tensor in a.values())
    torch.testing.assert_close(a, b, rtol=0, atol=tolerance * scale)


def assert_same_gradients(a, b):
    """For sums that were added in another order. There a rounding error can tip a ReLU or a
    max-pool, which changes the few layers before it by a percent, and nothing else."""
    assert a.keys() == b.keys()
    scale = max(float(tensor.abs().max()) for tensor in a.values())
    errors = torch.tensor([float((a[name] - b[name]).abs().max()) / scale for name in a])
    assert errors.max() < 0.03 and errors.quantile(0.9) < 1e-3


def assert_same_weights(a, b, tolerance):
    """After a few steps. Adam turns a rounding error in a gradient near zero into a whole step."""
    assert a.keys() == b.keys()
    errors = torch.cat([(a[name].float() - b[name].float()).abs().flatten() for name in a])
    assert (errors > tolerance).float().mean() < 1e-4 and errors.max() < 20 * tolerance


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))
