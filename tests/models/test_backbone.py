import math

import pytest
import timm
import torch
import torch.nn.functional as F
from safetensors.torch import save_file

from sage.errors import SageError
from sage.models.backbone import SageBackbone, SageSettings
from sage.models.backbone import enhancements as parts
from sage.models.backbone.annealing import AnnealingSettings
from sage.models.backbone.vit import Vit, VitSettings
from sage.models.layers import Conv
from tests.helpers import gradients, shake, tiny_recipe

ONE, ZERO = torch.ones(()), torch.zeros(())
OFF = {"gate": False, "film": False, "laplacian": False, "detail_blocks": 0}


def backbone(**changes):
    settings = tiny_recipe({"model.backbone": changes}).model.backbone
    return shake(SageBackbone(SageSettings(**settings)))


def final_tokens(vit, images):
    tokens, rope = vit.embed(images)
    for block in vit.blocks:
        tokens = block(tokens, rope)
    return vit.norm(tokens)


def timm_tokens(reference, images):
    images, patch = images.permute(0, 3, 1, 2), reference.patch_embed.patch_size[0]
    size = [side // 16 * patch for side in images.shape[2:]]
    return reference.forward_features(F.interpolate(images, size, mode="bilinear"))


@pytest.mark.parametrize(
    "name",
    [
        "vit_small_patch14_reg4_dinov2",
        "vit_small_patch14_dinov2",
        "vit_small_patch16_dinov3",
        "vit_small_patch16_dinov3_qkvb",
        "vit_small_plus_patch16_dinov3",
        "vit_small_patch16_224",
    ],
)
def test_vit_from_a_file_matches_timms_own_forward(name, tmp_path):
    small = {"embed_dim": 64, "depth": 4, "num_heads": 2, "num_classes": 0}
    reference = shake(timm.create_model(name, dynamic_img_size=True, **small), 0.1).eval()
    save_file(reference.state_dict(), tmp_path / "vit.safetensors")
    vit = Vit(VitSettings(name=name, width=64, depth=4), tmp_path / "vit.safetensors").eval()
    images = torch.randn(2, 64, 96, 3)
    expected = timm_tokens(reference, images)
    torch.testing.assert_close(final_tokens(vit, images), expected, atol=1e-4, rtol=0)


def test_pretrained_vit_matches_timm():
    try:
        vit = Vit(VitSettings(), weights=True).eval()
    except SageError:
        pytest.skip("the pretrained weights cannot be downloaded")
    reference = timm.create_model(VitSettings().name, pretrained=True, dynamic_img_size=True).eval()
    images = torch.randn(1, 96, 64, 3)
    expected = timm_tokens(reference, images)
    torch.testing.assert_close(final_tokens(vit, images), expected, atol=2e-3, rtol=0)


def test_weights_that_do_not_fit_are_an_error(tmp_path):
    save_file({"other": torch.zeros(1)}, tmp_path / "wrong.safetensors")
    with pytest.raises(SageError, match=r"wrong\.safetensors"):
        Vit(VitSettings(width=64, depth=4), tmp_path / "wrong.safetensors")


@pytest.mark.parametrize(
    "changes",
    [
        {},
        OFF | {"saliency": False, "aggregation": False},
        {"injectors": True, "detail_blocks": 2, "extra_extractors": 2, "prior_norm": "batch"},
        {"vit": {"name": "vit_small_patch16_dinov3"}, "laplacian_uses_saliency": False},
    ],
)
def test_every_variant_gives_four_maps_and_trains_every_weight(changes):
    model = backbone(**changes)
    maps = model(torch.randn(2, 96, 160, 3)).maps
    assert [m.shape[1:] for m in maps] == [(24, 40, 32), (12, 20, 64), (6, 10, 64), (3, 5, 64)]
    found = gradients(model, sum((m * torch.randn_like(m)).sum() for m in maps))
    assert [name for name, gradient in found.items() if not gradient.any()] == []


def test_quadrants_are_stitched_where_they_came_from():
    model, images = backbone().eval(), torch.randn(2, 64, 96, 3)
    changed = images.clone()
    changed[1, :32, 48:] += 1
    moved = (model._detail(images, (4, 6)) - model._detail(changed, (4, 6))).abs().amax(-1) > 1e-5
    expected = torch.zeros(2, 8, 12, dtype=torch.bool)
    expected[1, :4, 6:] = True
    assert moved.equal(expected)


def test_saliency_is_standardised_over_the_picture_alone():
    cls, patches = torch.randn(1, 16), torch.randn(1, 4, 6, 16)
    picture = torch.zeros(1, 4, 6, dtype=torch.bool)
    picture[:, :3, :4] = True
    saliency = parts.cls_saliency(cls, patches, picture)[..., 0]
    likeness = F.cosine_similarity(patches[picture], cls)
    expected = ((likeness - likeness.mean()) / (likeness.std(correction=0) + 1e-6)).sigmoid()
    torch.testing.assert_close(saliency[picture], expected)
    assert (saliency[~picture] == 0.5).all()


def test_gate_stays_within_a_fifth():
    gate, saliency = parts.SaliencyGate(), torch.linspace(0, 1, 5).view(1, 1, 5, 1)
    torch.nn.init.constant_(gate.weight, 50)
    factors = gate(torch.ones(1, 1, 5, 1), saliency, ONE).flatten()
    torch.testing.assert_close(factors, torch.tensor([0.8, 0.9, 1.0, 1.1, 1.2]))


def test_film_stays_within_a_tenth():
    film, summary = shake(parts.RegisterFilm(16), 10), torch.randn(64, 16)
    shift = film(torch.zeros(64, 1, 1, 16), summary, ONE)
    scale = film(torch.ones(64, 1, 1, 16), summary, ONE) - shift
    bounds = torch.stack([*shift.aminmax(), *scale.aminmax()])
    torch.testing.assert_close(bounds, torch.tensor([-0.1, 0.1, 0.9, 1.1]))


@pytest.mark.parametrize(("weight", "gain"), [(0, 0.1), (50, 0.2)])
def test_laplacian_is_the_four_neighbour_kernel_at_a_bounded_strength(weight, gain):
    laplacian, saliency = parts.Laplacian(True), torch.rand(1, 5, 6, 1)
    torch.nn.init.constant_(laplacian.weight, weight)
    maps = torch.randn(1, 5, 6, 3, requires_grad=True)
    kernel = torch.tensor([[0.0, -1, 0], [-1, 4, -1], [0, -1, 0]]).expand(3, 1, 3, 3)
    padded = F.pad(maps.permute(0, 3, 1, 2), (1, 1, 1, 1), mode="replicate")
    expected = maps + gain * saliency * F.silu(F.conv2d(padded, kernel, groups=3)).permute(
        0, 2, 3, 1
    )
    found, grad = laplacian(maps, saliency, ONE), torch.randn(1, 5, 6, 3)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(out, maps, grad) for out in (found, expected)))


def test_detail_fusion_adds_no_more_than_the_detail():
    fusion, maps, detail = (
        shake(parts.DetailFusion(6, 8), 1),
        torch.randn(1, 4, 4, 8),
        torch.randn(1, 4, 4, 6),
    )
    share = (fusion(maps, detail, ONE) - maps) / fusion.projection(detail)
    assert share.min() > -1e-3 and share.max() < 1 + 1e-3 and share.std() > 0.1


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_each_enhancement_is_an_exact_identity_at_strength_zero(dtype):
    maps, saliency = torch.randn(2, 4, 4, 8).to(dtype), torch.rand(2, 4, 4, 1)
    for module, guide in [
        (parts.SaliencyGate(), saliency),
        (parts.Laplacian(True), saliency),
        (parts.RegisterFilm(8), torch.randn(2, 8)),
        (parts.DetailFusion(6, 8), torch.randn(2, 2, 2, 6)),
    ]:
        with torch.autocast("cpu", enabled=dtype == torch.bfloat16):
            assert shake(module, 1)(maps, guide, ZERO).equal(maps)
            assert not module(maps, guide, ONE).equal(maps)


def test_annealed_backbone_equals_one_without_enhancements():
    full, bare, images = backbone(), backbone(**OFF), torch.randn(1, 64, 64, 3)
    full.annealing.set_progress(0.95)
    bare.load_state_dict(full.state_dict(), strict=False)
    expected = bare(images).maps
    for training in (True, False):  # computed times zero, and skipped
        torch.testing.assert_close(full.train(training)(images).maps, expected, atol=0, rtol=0)


EASED = (1 - math.cos(math.pi / 4)) / 2


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        ("cosine", [0, EASED, 1, 1, 1 - EASED, 0, 0]),
        ("linear", [0, 0.25, 1, 1, 0.75, 0, 0]),
        ("two_stage", [1, 1, 1, 1, 1 - EASED, 0, 0]),
        ("none", [1] * 7),
    ],
)
def test_annealing_schedules(schedule, expected):
    strength = AnnealingSettings(schedule=schedule).strength
    assert [strength(u) for u in (0, 0.025, 0.1, 0.6, 0.675, 0.9, 1)] == pytest.approx(expected)


def test_aggregation_learns_and_then_freezes():
    aggregation, layers = parts.LayerAggregation(12), list(torch.randn(8, 2, 3, 4, 5))
    assert aggregation.layers == [2, 3, 5, 6, 8, 9, 11, 12]
    optimizer, outputs = torch.optim.AdamW(aggregation.parameters(), 0.1), []
    for frozen in (False, False, True, True, True):
        outputs.append(aggregation(layers, torch.tensor(frozen)))
        optimizer.zero_grad()
        outputs[-1].sum().backward()
        optimizer.step()
    start = parts.LayerAggregation(12).logits.softmax(-1)
    torch.testing.assert_close(outputs[0], torch.tensordot(start, torch.stack(layers), 1))
    assert not outputs[0].equal(outputs[1])
    assert outputs[2].equal(outputs[3]) and outputs[2].equal(outputs[4])


def test_a_dilated_depthwise_convolution_equals_torchs():
    conv, maps = Conv(4, 4, kernel=7, dilation=3, groups=4), torch.randn(2, 11, 6, 4)
    expected = torch.nn.Conv2d.forward(conv, maps.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
    torch.testing.assert_close(conv(maps), expected)
