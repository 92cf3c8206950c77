import math

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from sage.data.batch import Batch
from sage.device import select_device
from sage.engine.optimizer import OptimizerSettings, ScheduleSettings, parameter_groups
from sage.engine.updater import ema_rate
from sage.ops import deformable
from tests.engine.recording import RecordingCpu, reads_device
from tests.helpers import (
    assert_same,
    assert_same_gradients,
    assert_same_weights,
    stream_of,
    tiny_model,
    tiny_recipe,
    tiny_step,
)

EVERYTHING = {"train.ema": 0.9, "model.backbone.drop_path": 0.3, "model.head.loss.points": 40}


@pytest.fixture
def plain_attention(monkeypatch):
    """The CPU's own form goes through NumPy, which no accelerator's does."""
    monkeypatch.setitem(deformable.forms.chosen, "cpu", deformable.plain.attend)


def state_of(step):
    return {k: t.clone() for k, t in (step.weights() | step.state()).items()}


def run(step, stream, steps):
    return [step(stream[index], index)() for index in steps]


def moments(step):
    """After one step these are the clipped gradients, times 0.1."""
    return {name: t for name, t in step.updater.state().items() if name.startswith("exp_avg/")}


def with_more_slots(batch):
    rows = ("valid", "labels", "boxes", "masks")
    return Batch(
        batch.tensors | {n: torch.cat([batch[n], 0 * batch[n]], 1).to(batch[n]) for n in rows}
    )


@pytest.mark.parametrize("optimizer_skips", [True, False])
def test_step_equals_a_textbook_loop(shapes, optimizer_skips):
    recipe = tiny_recipe(EVERYTHING | {"optimizer.lr": 1e-4})
    device = select_device("cpu", "fp32")
    device.optimizer_skips = optimizer_skips
    step, model, stream = tiny_step(recipe, device), tiny_model(recipe), stream_of(recipe, shapes)
    optimizer = torch.optim.AdamW(parameter_groups(model, recipe.optimizer))
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda i: recipe.schedule.factor(i / 4))
    averages = {name: p.detach().clone() for name, p in model.named_parameters()}
    for index in range(3):
        # From the same weights each time, or one step's rounding would grow in the next.
        model.load_state_dict(step.model.state_dict())
        (report,) = run(step, stream, [index])
        model.set_progress(index / 4)
        optimizer.zero_grad()
        terms = model(*stream[index], mode="loss")
        sum(terms.values()).backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), recipe.optimizer.clip)
        optimizer.step(), schedule.step()
        for name, parameter in model.named_parameters():
            averages[name].lerp_(parameter.detach(), ema_rate(0.9, index))
        assert report.losses == pytest.approx({k: t.item() for k, t in terms.items()}, rel=1e-4)
        assert report.gradient_norm == pytest.approx(norm.item(), rel=1e-3)
        assert_same_weights(step.model.state_dict(), model.state_dict(), 5e-6)
    assert_same_weights(step.updater.weights(), model.state_dict() | averages, 5e-6)


@pytest.mark.parametrize(
    "option", [{"runtime.micro_batch": 1}, {"runtime.activation_checkpointing": True}]
)
def test_saving_memory_changes_no_gradient(shapes, option):
    results = []
    for options in ({}, option):
        recipe = tiny_recipe(EVERYTHING | {"train.batch": 4} | options)
        step = tiny_step(recipe)
        run(step, stream_of(recipe, shapes), [2])
        results.append(moments(step))
    assert_same_gradients(*results)


def test_a_step_reads_the_device_once(shapes, plain_attention):
    recipe = tiny_recipe(EVERYTHING)
    step, (batch,) = tiny_step(recipe), stream_of(recipe, shapes)[0]
    step([batch], 0)
    reads, on_host = [], [id(tensor) for tensor in batch.tensors.values()]

    class Operators(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            if reads_device(op, args):
                reads.append(str(op))
            return op(*args, **(kwargs or {}))

    class Methods(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            if function.__name__ in ("numpy", "tolist", "__array__") and id(args[0]) not in on_host:
                reads.append(tuple(args[0].shape))
            return function(*args, **(kwargs or {}))

    with Operators(), Methods():
        step([batch], 1)
    assert reads == [(2, 4, 8, 30)]  # the costs: images, outputs, slots, queries


@pytest.mark.parametrize("family", ["dinov2", "dinov3"])
def test_the_model_needs_no_values_and_no_host_tensor(shapes, family):
    """The meta device has shapes only, and refuses to mix with the CPU."""
    recipe = tiny_recipe(EVERYTHING | {"model.family": family})
    model, batch = tiny_model(recipe).to("meta"), stream_of(recipe, shapes)[0][0].to("meta")
    with pytest.MonkeyPatch.context() as patch:
        autocast = torch.autocast
        patch.setattr(torch, "autocast", lambda _, **options: autocast("cpu", **options))
        patch.setattr(torch, "is_autocast_enabled", lambda _: False)
        state, request = model.begin(batch)
        terms = model.head.loss(state, request[..., 0].long(), batch, request.new_ones(2))
    sum(terms.values()).backward()
    assert all(parameter.grad.is_meta for parameter in model.parameters())


@pytest.mark.parametrize(
    "options", [{}, {"model.family": "dinov3", "model.backbone.prior_norm": "batch"}]
)
def test_replayed_graphs_equal_eager_steps(shapes, plain_attention, options):
    """Through every schedule, with accumulation, and with a new shape in the middle of a step."""
    recipe = tiny_recipe(EVERYTHING | options | {"runtime.micro_batch": 1, "train.steps": 5})
    stream = stream_of(recipe, shapes)
    steps = [stream[index] for index in range(5)]
    steps[2][1] = with_more_slots(steps[2][1])
    device = RecordingCpu()
    eager, replayed = tiny_step(recipe), tiny_step(recipe.changed({"runtime.graphs": True}), device)
    assert run(replayed, steps, range(5)) == run(eager, steps, range(5))
    assert_same(state_of(replayed), state_of(eager))
    assert replayed.path == "graphs" and (device.replays, device.releases) == (5 * 2 * 2 + 3, 2)


def test_a_failed_recording_is_logged_and_the_run_goes_on(shapes, caplog):
    recipe, device = tiny_recipe(), RecordingCpu()

    def record(work):
        work()
        raise RuntimeError("capture is broken")

    device.record = record
    stream, step = (
        stream_of(recipe, shapes),
        tiny_step(recipe.changed({"runtime.graphs": True}), device),
    )
    assert run(step, stream, range(2)) == run(tiny_step(recipe), stream, range(2))
    assert step.path == "eager" and "capture is broken" in caplog.text


def compile_with(monkeypatch, backend, **fixed):
    torch._dynamo.reset()
    original = torch.compile
    monkeypatch.setattr(torch, "compile", lambda f, **k: original(f, backend=backend, **k, **fixed))


def test_blocks_compile_whole_and_once(shapes, plain_attention, monkeypatch):
    compile_with(monkeypatch, "aot_eager", fullgraph=True)
    recipe = tiny_recipe(EVERYTHING)
    stream, step = stream_of(recipe, shapes), tiny_step(recipe.changed({"runtime.compile": True}))
    reports = run(step, stream, [0])
    with torch.compiler.set_stance("fail_on_recompile"):
        reports += run(step, stream, [3])
    assert step.path == "compiled blocks"
    for found, expected in zip(reports, run(tiny_step(recipe), stream, [0, 3]), strict=True):
        assert found.losses == pytest.approx(expected.losses, rel=1e-4)
        assert found.gradient_norm == pytest.approx(expected.gradient_norm, rel=1e-3)


def test_a_failed_compilation_is_logged_and_the_run_goes_on(shapes, monkeypatch, caplog):
    def backend(graph, inputs):
        raise RuntimeError("no compiler here")

    compile_with(monkeypatch, backend)
    recipe = tiny_recipe()
    stream, step = stream_of(recipe, shapes), tiny_step(recipe.changed({"runtime.compile": True}))
    assert run(step, stream, range(2)) == run(tiny_step(recipe), stream, range(2))
    assert step.path == "eager" and "no compiler here" in caplog.text


@pytest.mark.parametrize("optimizer_skips", [True, False])
def test_a_non_finite_step_changes_nothing(shapes, optimizer_skips):
    recipe = tiny_recipe(EVERYTHING | {"model.backbone.prior_norm": "batch", "train.steps": 20})
    device = select_device("cpu", "fp32")
    device.optimizer_skips = optimizer_skips
    step, stream = tiny_step(recipe, device), stream_of(recipe, shapes)
    run(step, stream, [4, 5])
    before, (batch,) = state_of(step), stream[6]
    assert step([Batch(batch.tensors | {"images": batch["images"] * math.nan})], 6)().skipped
    assert_same(state_of(step), before)
    assert not step([batch], 7)().skipped


def test_groups_are_merged_and_decay_by_layer():
    model = tiny_model(tiny_recipe())
    groups = parameter_groups(model, OptimizerSettings(lr=1, vit_lr_scale=0.1, layer_decay=0.5))
    setting = {p: (g["lr"], g["weight_decay"]) for g in groups for p in g["params"]}
    found = {name: setting[parameter] for name, parameter in model.named_parameters()}
    assert len(groups) == 2 * 6
    assert found["backbone.vit.timm.blocks.3.block.mlp.fc1.weight"] == (0.1, 0.05)
    assert found["backbone.vit.timm.blocks.2.block.norm1.weight"] == (0.05, 0)
    assert found["backbone.vit.timm.pos_embed"] == (0.1 / 16, 0)
    assert found["backbone.aggregation.logits"] == found["backbone.outputs.0.gate.weight"] == (1, 0)
    assert found["head.denoising.labels.weight"] == (1, 0)
    assert found["head.readout.classes.weight"] == (1, 0.05)


def test_warmup_poly_schedule():
    factors = [ScheduleSettings().factor(u) for u in (0, 0.005, 0.5)]
    assert factors == pytest.approx([0.001, 0.5005 * 0.995**0.9, 0.5**0.9])


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")
@pytest.mark.parametrize("compiled", [False, True])
def test_cuda_fast_path_follows_the_eager_one(shapes, compiled):
    recipe = tiny_recipe(EVERYTHING | {"train.steps": 10, "optimizer.lr": 1e-4})
    stream, curves = stream_of(recipe, shapes), []
    for fast in (False, True):
        options = {"runtime.graphs": fast, "runtime.compile": fast and compiled}
        step = tiny_step(recipe.changed(options), select_device("cuda"))
        curves.append([sum(report.losses.values()) for report in run(step, stream, range(10))])
    assert step.path == ("compiled blocks and graphs" if compiled else "graphs")
    assert curves[1] == pytest.approx(curves[0], rel=0.05)


@pytest.mark.parametrize("frozen", [False, True])
def test_weights_cast_once_give_autocasts_gradients(shapes, frozen):
    recipe = tiny_recipe({"runtime.precision": "bf16", "optimizer.vit_lr_scale": 1 - frozen})
    step, stream = tiny_step(recipe), stream_of(recipe, shapes)
    run(step, stream, [1])  # so that stale casts would show
    step.model.set_progress(0.5)
    with step.device.autocast():
        terms = step.model(*stream[2], mode="loss")
    expected = torch.autograd.grad(sum(terms.values()), step.updater.parameters)
    step.updater.update = lambda: None
    run(step, stream, [2])
    found = (parameter.grad for parameter in step.updater.parameters)
    assert step.phases.model.head.decoder.place[0].weight.dtype == torch.bfloat16
    assert_same_gradients(*(dict(enumerate(grads)) for grads in (expected, found)))
