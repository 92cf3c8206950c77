"""What one training step of a recipe must hold and compute, counted without running it.

    python benchmarks/step_size.py RECIPE IMAGES

Deformable attention is counted as its fused forms behave: they keep only their inputs.
"""

import re
import sys
import tempfile
from pathlib import Path

import torch
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode, sdpa_backward_flop_count, sdpa_flop_count

from sage.engine.cluster.group import Group
from sage.engine.recipe import load_recipe
from sage.engine.runner import make_stream
from sage.engine.shadow import Shadow
from sage.models.model import Model
from sage.ops import deformable
from sage.ops.deformable import fused
from sage.tasks import get_task

ATTENTION = {  # some releases of torch leave a CPU's fused attention uncounted
    torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: (
        lambda *shapes, **unused: sdpa_flop_count(*shapes[:3])
    ),
    torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward: (
        lambda *shapes, **unused: sdpa_backward_flop_count(*shapes[:4])
    ),
}


class Operators(TorchDispatchMode):
    """Counts the calls that would launch a kernel, or several."""

    count = 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        idle = op.is_view or op.namespace == "prim" or re.search("empty|_unsafe_view", op.__name__)
        self.count += not idle
        return op(*args, **(kwargs or {}))


def main(name: str, images: int) -> None:
    recipe = load_recipe(name, {"train.batch": images, "image.scale": (1, 1)})
    task = get_task(recipe.task)
    with tempfile.TemporaryDirectory() as folder:
        task.generate(Path(folder), 8, 1, recipe.image.size, crowded=True)
        dataset = task.read(Path(folder))
        (batch,) = make_stream(recipe, dataset, Group())[0]
    deformable.forms.chosen["cpu"] = fused.attend
    kept = {}

    def keep(tensor: torch.Tensor) -> torch.Tensor:
        if not isinstance(tensor, torch.nn.Parameter):
            kept[tensor.untyped_storage()._cdata] = tensor.untyped_storage()
        return tensor

    model = Shadow(Model(recipe.spec(dataset.classes)), torch.bfloat16).model
    fake = FakeTensorMode(allow_non_fake_inputs=True)
    flops = FlopCounterMode(display=False, custom_mapping=ATTENTION)
    with fake, flops, Operators() as operators:
        with torch.autocast("cpu"), torch.autograd.graph.saved_tensors_hooks(keep, lambda t: t):
            state, request = model.begin(batch)
            terms = model.head.loss(state, request[..., 0].long(), batch, torch.ones(2))
        torch.autograd.grad(sum(terms.values()), list(model.parameters()))
    print(f"parameters: {sum(p.numel() for p in model.parameters()) / 1e6:.0f}M")
    print(f"kept for the backward pass: {sum(s.nbytes() for s in kept.values()) / 2**30:.1f} GiB")
    print(f"operators, forward and backward: {operators.count}")
    print(f"matrix arithmetic: {flops.get_total_flops() / 1e12:.1f} TFLOP")


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
