import numpy as np
import pytest
import timm
import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from scipy.cluster.hierarchy import fcluster, linkage

from sage.engine.cluster.group import Group
from sage.engine.runner import make_stream
from sage.models.backbone.swin import SwinBackbone, SwinBackboneSettings
from sage.models.heads.ospc.losses import DynamicFocal, connectivity_loss, find_faults
from sage.models.heads.pdfnet import crf
from sage.models.heads.pdfnet.head import structure_loss
from sage.models.heads.pdfnet.modules import DynamicUpsampling, depthwise
from sage.models.heads.saf_sd import teacher
from sage.models.heads.saf_sd.settings import SafSdSettings
from sage.tasks import get_task
from tests.helpers import assert_same, gradients, shake, tiny_model, tiny_recipe

SWITCHES = {
    "pdfnet": [
        "sgm",
        "fam",
        "dynamic_upsampling",
        "cross_feedback",
        "pdfu",
        "external",
        "internal",
    ],
    "saf_sd": ["distillation", "dense_aspp", "affm", "s3wm", "attention_fusion"],
}


def model_and_batch(generated, name, head=None, **options):
    recipe = tiny_recipe({"model.head": head or {}, "model": options}, name)
    dataset = get_task(name).read(generated(name))
    model = tiny_model(recipe, dataset.classes)
    model.set_progress(0.5)
    return model, make_stream(recipe, dataset, Group())[0][0]


@pytest.mark.parametrize(
    ("name", "switch"), [(n, s) for n, names in SWITCHES.items() for s in names]
)
def test_each_module_can_be_switched_off(generated, name, switch):
    losses = []
    for head in ({}, {switch: False}):
        lenient = {"accept": 0.1, "reject": 0.05} if name == "saf_sd" else {}
        model, batch = model_and_batch(generated, name, head | lenient)
        losses.append(sum(t for key, t in model(batch, mode="loss").items() if "/" not in key))
        found = gradients(model.head, losses[-1])
        assert all(gradient.any() for key, gradient in found.items() if key.endswith("weight"))
    assert losses[0] != losses[1]


def test_swin_matches_timm_and_can_keep_its_first_blocks(tmp_path):
    name, small = "swin_base_patch4_window7_224", {"embed_dim": 16, "num_heads": (1, 2, 4, 8)}
    reference = shake(timm.create_model(name, img_size=96, num_classes=0, **small)).eval()
    save_file(reference.state_dict(), tmp_path / "swin.safetensors")
    settings = SwinBackboneSettings(swin={"name": name, "width": 16, "depths": (2, 2, 6, 2)})
    images = torch.randn(1, 96, 96, 3)
    found = SwinBackbone(settings, 96, tmp_path / "swin.safetensors")(images).maps[-1]
    reference.layers[2].blocks = reference.layers[2].blocks[:6]
    torch.testing.assert_close(found, reference.forward_features(images.permute(0, 3, 1, 2)))


def test_dynamic_upsampling_is_grid_sampling_with_border_padding():
    upsample, maps = DynamicUpsampling(8, 2), torch.randn(1, 3, 5, 8)
    torch.nn.init.zeros_(upsample.offsets.weight)
    with torch.no_grad():
        upsample.offsets.bias[0::2] = 2  # half a cell to the right
    grid = F.affine_grid(torch.tensor([[[1, 0, 1 / 5], [0, 1, 0]]]), (1, 8, 6, 10), False)
    expected = F.grid_sample(
        maps.permute(0, 3, 1, 2), grid, padding_mode="border", align_corners=False
    )
    torch.testing.assert_close(upsample(maps), expected.permute(0, 2, 3, 1))


def test_a_dilated_depthwise_gradient_does_not_depend_on_what_memory_held():
    conv, maps = depthwise(32, 7, dilation=3), torch.randn(4, 56, 56, 32).bfloat16()
    expected = gradients(conv, conv(maps.float()).square().sum())
    with torch.autocast("cpu"):
        loss = conv(maps).float().square().sum()
    litter = [torch.full((2**power,), torch.nan) for power in range(4, 23) for _ in range(3)]
    del litter
    assert_same(gradients(conv, loss), expected, 0.02)


def test_structure_loss_follows_its_formula():
    logits, mask = torch.randn(2, 40, 50), (torch.rand(2, 40, 50) > 0.6).float()
    weights = 1 + 5 * (F.avg_pool2d(mask, 31, 1, 15) - mask).abs()
    entropy = F.binary_cross_entropy_with_logits(logits, mask, weights, reduction="none")
    p = logits.sigmoid()
    overlap, union = (weights * p * mask).sum((1, 2)), (weights * (p + mask - p * mask)).sum((1, 2))
    expected = entropy.sum((1, 2)) / weights.sum((1, 2)) + 1 - (overlap + 1) / (union + 1)
    torch.testing.assert_close(structure_loss(logits, mask), expected)


def test_crf_is_a_dense_mean_field_that_rewrites_discrete_pixels_only():
    image = torch.randint(0, 12, (1, 32, 32, 3))
    image[:, :, 16:] += 200
    chances = torch.where(image[..., 0] > 100, 0.97, 0.03)
    chances[:, :, 13:19] = 0.3 + 0.4 * torch.rand(32, 6)
    places = torch.cartesian_prod(torch.arange(32.0), torch.arange(32.0))
    bilateral = torch.cat([places / 60, image.view(-1, 3) / 5], 1)
    kernels = [
        (-torch.cdist(f.double(), f.double()).square() / 2).exp().fill_diagonal_(0)
        for f in (places / 3, bilateral)
    ]
    mixed = sum(
        w * k / (k.sum(1, keepdim=True) + 1e-8) for w, k in zip((3, 5), kernels, strict=True)
    )
    belief = chances.flatten().double()
    for _ in range(5):
        belief = (chances.flatten().logit() + mixed @ (2 * belief - 1)).sigmoid()
    found = crf.refine(chances, image)
    torch.testing.assert_close(
        found[0, :, 13:19], belief.view(32, 32)[:, 13:19].float(), atol=1e-3, rtol=0
    )
    assert found[..., :11].equal(chances[..., :11]) and (found > 0.5).equal(image[..., 0] > 100)


def test_clustering_agrees_with_scipy():
    features = torch.rand(40, 5, 3)
    for item, together in zip(features, teacher.cluster(features, 0.1), strict=True):
        labels = fcluster(linkage(item, "average", "cosine"), 0.1, "distance")
        assert (together > 0).tolist() == (labels[:, None] == labels).tolist()


def test_both_rounds_of_the_three_way_decision():
    truth = (torch.arange(100) < 20).float()[None, None]
    half, wide = truth * (torch.arange(100) < 10), (torch.arange(100) < 40).float()[None, None]
    masks = torch.cat([truth, 1 - truth, half, wide * 0.9], 1).clamp(0.001, 0.999)
    regions = teacher.decide(masks, masks[:, 3:] * 0.9 + 0.05 * wide, truth, SafSdSettings())
    assert {name: inside[0].int().tolist() for name, inside in regions.items()} == {
        "positive": [1, 0, 0, 0],
        "negative": [0, 1, 0, 0],
        "boundary": [0, 0, 1, 1],
        "rescued": [0, 0, 1, 1],  # one is far from the prediction, and the other close to it
    }
    middling = teacher.decide(masks[:, 3:], 0.5 * wide, truth, SafSdSettings(divergence=0.1))
    assert middling["boundary"].all() and not middling["rescued"].any()


def test_importance_is_one_on_the_object_and_a_half_off_it():
    inside = torch.zeros(1, 14, 14, 1)
    inside[:, 4:9, 3:8] = 1
    found = teacher.importance(teacher.token_relations(torch.cat([inside, 1 - inside], -1)), inside)
    torch.testing.assert_close(found, (1 + inside) / 2)


@pytest.mark.parametrize("judges", [False, True])
def test_the_literal_mode_looks_again_and_leaves_batch_statistics_alone(generated, judges):
    model, batch = model_and_batch(
        generated, "saf_sd", {"literal": True, "judges": judges, "norm": "batch"}
    )
    seen = []
    model.backbone.register_forward_pre_hook(
        lambda module, args: seen.append((len(args[0]), module.training))
    )
    terms = model(batch, mode="loss")
    assert seen == [(2, True), (10, False)] and model.head.decoder.fuse[1].num_batches_tracked == 1
    assert sum(terms[f"masks/{r}"] for r in ("positive", "boundary", "negative")) == pytest.approx(
        1
    )
    assert model.backbone.training and all(term.isfinite() for term in terms.values())


def test_focal_weights_follow_the_last_epochs_iou():
    focal, labels = DynamicFocal(4, dynamic=True), torch.tensor([[[0] * 9 + [1, 1, 2, -1]]])
    log_chances = (5.0 * F.one_hot(torch.tensor([[[0] * 10 + [1, 1, 3]]]), 4)).log_softmax(-1)
    right = log_chances[0, 0, range(12), labels[0, 0, :12]]
    assert focal(log_chances, labels) == pytest.approx(
        -(0.25 * (1 - right.exp()) ** 2 * right).sum().item()
    )
    focal.epoch_tally += focal.tally
    focal.new_epoch()
    assert focal.weights.tolist() == pytest.approx([0.25, 0.25 * (2 / 3) / 0.1, 2.5, 0.25])


def test_connectivity_loss_counts_faults_and_its_gradient_repairs_them():
    labels = np.zeros((1, 9, 12), np.int32)
    labels[0, [1, 4, 7]] = 1
    guess = labels.copy()
    guess[0, 1, 5], guess[0, 5:7, 3], guess[0, 8, 9] = 0, 1, 1  # a gap, a bridge, a harmless spur
    logits = (F.one_hot(torch.from_numpy(guess).long()) * 2.0).requires_grad_()
    counts = []
    for _ in range(2):
        faults = torch.from_numpy(find_faults(labels, logits.argmax(-1).numpy() > 0))
        counts.append(connectivity_loss(logits.log_softmax(-1), faults))
        logits = logits - 10 * torch.autograd.grad(counts[-1], logits)[0]
    assert counts == [2, 0] and (logits.argmax(-1).numpy() != labels).sum() == 1


@pytest.mark.parametrize("family", ["dinov3", "plain"])
def test_emlrs_student_sees_no_masked_patch(generated, family):
    model, batch = model_and_batch(generated, "emlr", {"windows": (2, 3)}, family=family)
    batch.tensors["images"] = batch["images"].float().requires_grad_()
    (gradient,) = torch.autograd.grad(model(batch, mode="loss")["reconstruction"], batch["images"])
    used = gradient.unflatten(1, (4, 16)).unflatten(3, (4, 16)).abs().sum((2, 4, 5)).flatten(1) > 0
    assert used.equal(batch["noise"][:, :16] >= batch["noise"][:, :16].topk(4).values[:, -1:])
