"""What each rank does in `test_parallel`. One launch serves every case, since launches are slow."""

import math
import sys
from dataclasses import replace
from pathlib import Path

import torch

from sage.engine.checkpoints import Checkpoint, Position
from sage.engine.cluster.group import joined
from sage.engine.fast_step import FastStep
from sage.engine.runner import make_stream
from sage.engine.zero_step import ZeroStep
from sage.tasks import get_task
from tests.helpers import tiny_model, tiny_recipe

RECIPE = {
    "train.batch": 4,
    "train.steps": 6,
    "train.ema": 0.9,
    "optimizer.lr": 1e-4,
    "model.backbone.drop_path": 0.3,
    "model.head.loss.points": 40,
}
STRATEGIES = {
    "ddp": {},
    "accumulated": {"runtime.micro_batch": 1},
    "zero1": {"runtime.zero": 1, "runtime.micro_batch": 1},
    "zero2": {"runtime.zero": 2, "runtime.micro_batch": 1},
    "zero3": {"runtime.zero": 3, "runtime.micro_batch": 1},
    "zero3_recomputed": {"runtime.zero": 3, "runtime.activation_checkpointing": True},
}


def spoiled(stream, step):
    """The odd images of step 0 have no objects: with two ranks, one has none. One image of step 2
    is not finite."""
    positions, batches = iter(stream.positions(step)), []
    for batch in stream[step]:
        images = batch["images"].float()
        for row, position in zip(range(len(images)), positions, strict=False):
            batch["valid"][row] &= step > 0 or position % 2 == 0
            images[row] *= math.nan if position == 9 else 1
        batches.append(replace(batch, tensors=batch.tensors | {"images": images}))
    return batches


def snapshot(step):
    return [
        {n: t.detach().clone() for n, t in part.items()} for part in (step.weights(), step.state())
    ]


def run(data, options, device, group):
    """Five steps, with the step object rebuilt from its saved state after the fourth."""
    recipe = tiny_recipe(RECIPE | options)
    stream = make_stream(recipe, get_task(recipe.task).read(data), group)
    kind = ZeroStep if recipe.runtime.zero else FastStep
    step, reports, states = kind(tiny_model(recipe), recipe, device, group, 6), [], []
    for index in range(5):
        if index == 4 and group.size > 1:
            weights, state = states[-1]
            model = tiny_model(recipe)
            model.load_state_dict(Checkpoint(Position(), weights, state).trained_weights)
            step = kind(model, recipe, device, group, 6)
            step.restore(weights, state)
        stop = index == 3 and group.rank == group.size - 1
        reports.append(vars(step(spoiled(stream, index), index, stop)()))
        states.append(snapshot(step))
    return reports, states


if __name__ == "__main__":
    data, out, *names = sys.argv[1:]
    with joined("cpu", "fp32") as (device, group):
        for name in names:
            result = run(Path(data), STRATEGIES[name], device, group)
            torch.save(result, Path(out, f"{name}_{group.rank}.pt"))
