import json
import subprocess
import sys

import cv2
import numpy as np
import py_sod_metrics as reference
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from skimage.color import deltaE_ciede2000

from sage.metrics.saliency import ciede2000, mean_curves, saliency_metrics, score_image

NAMES = {
    "s_measure": "Smeasure",
    "weighted_f": "wFmeasure",
    "mae": "MAE",
    "adaptive_e": "adpEm",
    "e_measure": "meanEm",
    "max_e": "maxEm",
    "adaptive_f": "adpFm",
    "mean_f": "meanFm",
    "max_f": "maxFm",
}


def golden(sage, folder, out):
    assert sage("score", "salient", folder / "masks", folder / "preds", "--out", out)[0] == 0
    found = json.loads(out.read_text())
    return {theirs: found[ours] for ours, theirs in NAMES.items()}


def test_the_golden_salient_scores(sage, real_data, tmp_path):
    folder = real_data / "golden/sod"
    expected = json.loads((folder / "version_performance.json").read_text())["v1_4_3"]
    found = golden(sage, folder, tmp_path / "out.json")
    assert found == pytest.approx({name: expected[name] for name in found}, abs=1e-5)


def test_the_matlab_toolboxs_printed_digits(sage, real_data, tmp_path):
    printed = (real_data / "golden/cod/COD10K_result.txt").read_text()
    for name, value in golden(sage, real_data / "golden/cod", tmp_path / "out.json").items():
        assert f"{name}:{value:.3f}" in printed


@pytest.mark.filterwarnings("ignore")
@given(st.integers(0, 10_000), st.sampled_from([0, 110, 128, 145, 256]), st.booleans())
def test_scores_agree_with_pysodmetrics(seed, cut, flat):
    rng = np.random.default_rng(seed)
    field = cv2.resize(rng.integers(0, 256, (9, 9)).astype(np.uint8), (47, 38))
    truth = field >= cut
    levels = (field * 0.8 + rng.uniform(0, 40, field.shape)).astype(np.uint8) * (not flat)
    scores = score_image(levels, truth)
    found, expected = saliency_metrics([scores]), {}
    for kind in ("Smeasure", "WeightedFmeasure", "MAE", "Emeasure", "Fmeasure"):
        measure = getattr(reference, kind)()
        measure.step(levels, truth * np.uint8(255))
        expected |= measure.get_results()
    ours = [found[name] for name in ("s_measure", "weighted_f", "mae", "adaptive_e", "adaptive_f")]
    theirs = [
        expected["sm"],
        expected["wfm"],
        expected["mae"],
        expected["em"]["adp"],
        expected["fm"]["adp"],
    ]
    assert ours == pytest.approx(theirs, abs=1e-6)
    curves = [
        expected["pr"]["p"],
        expected["pr"]["r"],
        expected["fm"]["curve"],
        expected["em"]["curve"],
    ]
    assert mean_curves([scores]) == pytest.approx(np.flip(curves, 1), abs=1e-9)


def test_colour_difference_agrees_with_scikit_image():
    for first, second in np.random.default_rng(0).uniform(
        [0, -80, -80], [100, 80, 80], (200, 2, 3)
    ):
        assert ciede2000(first, second) == pytest.approx(deltaE_ciede2000(first, second))


def test_location_boundary_and_plain_iou_of_a_shifted_square():
    truth = np.zeros((30, 40), bool)
    truth[10:20, 10:20] = True
    values = score_image(np.roll(truth, 5, 1) * np.uint8(255), truth).values
    found = [values[name] for name in ("miou", "location_iou", "boundary_iou", "f_beta")]
    assert found == pytest.approx([1 / 3, 1 / 3, 10 / 62, 0.5])


def test_folders_with_0_1_masks_the_hard_subset_and_curves(tmp_path):
    for folder in ("masks", "maps", "photos"):
        (tmp_path / folder).mkdir()
    mask = np.zeros((20, 20), np.uint8)
    mask[5:15, 5:15] = 1
    for number, contrast in enumerate((200, 5, 100)):  # only the faintest object is missed
        Image.fromarray(mask * contrast).save(tmp_path / f"photos/{number}.jpg")
        Image.fromarray(mask).save(tmp_path / f"masks/{number}.png")
        Image.fromarray(mask * 255 * (contrast > 5)).save(tmp_path / f"maps/{number}.png")
    code = "import sys, sage.cli; sage.cli.main(); assert 'torch' not in sys.modules"
    words = ["score", "salient", "masks", "maps", "--images=photos", "--curves=curves.csv"]
    subprocess.run([sys.executable, "-c", code, *words, "--out=out.json"], cwd=tmp_path, check=True)
    found = json.loads((tmp_path / "out.json").read_text())
    assert (found["miou"], found["top30_miou"]) == pytest.approx((2 / 3, 0))
    assert np.loadtxt(tmp_path / "curves.csv", delimiter=",", skiprows=1).shape == (256, 5)
