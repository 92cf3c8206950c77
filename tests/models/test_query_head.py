import pytest
import torch

from sage.data.batch import Batch
from sage.models.heads.query.denoising import lay_out, visibility
from sage.models.heads.query.points import spread_points
from sage.models.heads.query.settings import LossSettings
from tests.helpers import assert_same, gradients, stream_of, tiny_model, tiny_recipe
from tests.models import plain_loss

PADDED = {"train.batch": 3, "image.scale": (0.4, 1.0)}


def model_and_batch(shapes, options=None, name="instance"):
    """Three padded pictures: one is too small for every query, and one has no objects."""
    recipe = tiny_recipe(PADDED | (options or {}), name)
    (batch,) = stream_of(recipe, shapes)[0]
    batch["extents"][0] = 0.4
    batch["valid"][2] = False
    model = tiny_model(recipe)
    model.set_progress(0.55)
    return model, batch


def loss_and_gradients(model, batch):
    terms = model(batch, mode="loss")
    return terms, gradients(model, sum(terms.values()))


@pytest.mark.parametrize(
    ("name", "points", "progress"),
    [("instance", 40, 0.55), ("instance", 12544, 0.2), ("detect", 40, 0.9)],
)
def test_batched_loss_equals_the_plain_one(shapes, name, points, progress):
    model, batch = model_and_batch(shapes, {"model.head.loss.points": points}, name)
    model.set_progress(progress)
    seen = []
    model.head.costs.register_forward_pre_hook(lambda _, args: seen.append(args[-1]))
    state, request = model.begin(batch)
    assert not state.valid[0].all()

    with torch.no_grad():
        table = plain_loss.costs(state.outputs, batch, seen[0], 1, 2, torch.arange(5), points)
    torch.testing.assert_close(request[1, 2, : len(table), :5], table, atol=1e-3, rtol=1e-4)

    solution = torch.from_numpy(model.head.solve(request.numpy(), batch))
    found = model.head.loss(state, solution, batch, batch["valid"].sum().repeat(2))
    expected = plain_loss.losses(state, batch, seen[0], float(model.head.blend), points)
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-4)
    assert_same(*(gradients(model, sum(terms.values())) for terms in (found, expected)), 1e-4)


def test_empty_object_slots_change_no_loss_or_gradient(shapes):
    model, batch = model_and_batch(shapes)
    wider = dict(batch.tensors)
    for name in ("valid", "labels", "boxes", "masks"):
        wider[name] = torch.cat([batch[name], torch.zeros_like(batch[name])], 1)
    empty = ~wider["valid"]
    wider["labels"][empty], wider["boxes"][empty], wider["masks"][empty] = 2, 0.4, 255
    for a, b in zip(*(loss_and_gradients(model, b) for b in (batch, Batch(wider))), strict=True):
        assert_same(a, b, 1e-5)


def test_empty_denoising_slots_change_no_loss_or_gradient(shapes):
    model, batch = model_and_batch(shapes, {"model.head.denoising": 7})
    batch["valid"][:2] = torch.arange(8) < 2  # three groups, and the seventh slot is empty
    expected = loss_and_gradients(model, batch)

    def spoil(module, args, result):
        queries, _ = result
        queries.content = queries.content + 9 * ~queries.valid[..., None]
        queries.boxes[~queries.valid] = 0.3

    model.head.denoising.register_forward_hook(spoil)
    for a, b in zip(expected, loss_and_gradients(model, batch), strict=True):
        assert_same(a, b, 1e-6)


def test_ordinary_queries_never_see_the_labels(shapes):
    model, batch = model_and_batch(shapes)
    first = model.begin(batch)[0].outputs.queries(slice(30))
    batch["labels"].fill_(1), batch["boxes"].mul_(0.5)
    assert_same(vars(first), vars(model.begin(batch)[0].outputs.queries(slice(30))), 1e-6)


def test_denoising_groups_are_counted_per_image():
    copies = lay_out(torch.arange(8) < torch.tensor([[2], [5], [0], [6]]), 5)
    assert copies.weights.tolist() == [[0.5] * 4 + [0], [1] * 5, [0] * 5, [0] * 5]
    assert copies.objects[0, :4].tolist() == [0, 1, 0, 1]
    seen = visibility(torch.tensor([[0, 1, 1, 2, 3]]), torch.tensor([[1, 1, 1, 1, 0]]) > 0)
    assert seen[0, 0].int().tolist() == [
        [1, 0, 0, 0, 0],
        [1, 1, 1, 0, 0],
        [1, 1, 1, 0, 0],
        [1, 0, 0, 1, 0],
        [1, 0, 0, 0, 1],
    ]


def test_points_cover_the_picture_evenly_and_never_the_padding():
    cells = torch.arange(16 * 16).view(1, 16, 16)
    batch = Batch({"masks": cells[:, None].byte(), "extents": torch.tensor([[0.5, 0.25]])})
    points = spread_points(cells[..., None].float(), batch, 3200, torch.rand(1, 2))
    assert points.features.flatten().tolist() == points.targets.flatten().tolist()
    hits = points.targets.flatten().bincount(minlength=256).view(16, 16)
    assert hits[:4, :8].sum() == 3200 and (hits[:4, :8] - 100).abs().max() < 10


def test_saliency_steers_the_choice_of_queries(shapes):
    model, _ = model_and_batch(shapes, {"model.head.queries": 1})
    saliency = torch.zeros(1, 4, 4, 1)
    saliency[0, 1, 2] = 1
    head, memory = model.head, torch.zeros(1, 16, 64)
    (
        torch.nn.init.zeros_(head.readout.box[-1].weight),
        torch.nn.init.zeros_(head.readout.box[-1].bias),
    )
    tokens, queries = head.selection(
        memory, ((4, 4),), saliency, None, torch.ones(1, 2), head.readout
    )
    assert queries.boxes.flatten().tolist() == pytest.approx([0.625, 0.375, 0.05, 0.05])
    torch.testing.assert_close(queries.content, tokens.content + head.selection.salient)


@pytest.mark.parametrize(
    "options",
    [
        {"model.head.queries": 2, "model.head.denoising": 1},  # more objects than either
        {"model.head.denoising": 0, "model.head.saliency_init": False},
        {"model.head.levels": 5, "model.head.loss.vfl": False},
        {"image.size": 32},  # fewer tokens than queries
    ],
)
def test_unusual_settings_give_finite_gradients(shapes, options):
    model, batch = model_and_batch(shapes, options)
    with torch.autocast("cpu"):
        terms = model(batch, mode="loss")
    found = gradients(model, sum(terms.values()))
    assert terms["dice"] > 0 and all(gradient.isfinite().all() for gradient in found.values())


def test_a_batch_without_objects_learns_background_only(shapes):
    model, batch = model_and_batch(shapes)
    batch["valid"].fill_(False)
    terms = model(batch, mode="loss")
    assert terms.pop("class") > 0 and all(term == 0 for term in terms.values())


def test_blend_follows_its_start_and_ramp():
    assert [LossSettings().blend(u) for u in (0, 0.5, 0.55, 0.7)] == pytest.approx([0, 0, 0.5, 1])
    assert LossSettings(vfl_start=0, vfl_ramp=0).blend(0) == 1
