import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage

from sage.metrics.connectivity import connections, connectivity_metrics, tally

WIRES = np.zeros((13, 12), int)
WIRES[[1, 4, 7, 10], 1:11] = [[1], [2], [2], [3]]


def changed(where, value):
    guess = WIRES.copy()
    guess[where] = value
    return guess


@pytest.mark.parametrize(
    ("guess", "rate"),
    [
        (WIRES, 0),
        (changed(np.s_[4, 5], 0), 1 / 4),
        (changed(np.s_[5:7, 5], 2), 1 / 4),
        (0 * WIRES, 1),
        (0 * WIRES + 1, 3 / 4),
        (changed(np.s_[12, 5], 2), 0),  # an island
        (changed(np.s_[4, 1:4], 0), 0),  # a wire that is only shorter
    ],
)
def test_the_worked_cases(guess, rate):
    found = connectivity_metrics([tally(connections(WIRES, guess))])
    assert (found["cr"], found["ccr"]) == (rate, 1 - rate)


@given(st.integers(0, 10_000), st.sampled_from([0.01, 0.05, 0.3]))
def test_counts_match_a_plain_loop_and_faults_are_found_exactly_when_there_are_some(seed, noise):
    rng = np.random.default_rng(seed)
    truth = rng.random((12, 12)) < 0.35
    guess = truth ^ (rng.random((12, 12)) < noise)
    (a, m), (b, n) = (ndimage.label(mask, np.ones((3, 3))) for mask in (truth, guess))
    linked = np.array([[((a == i + 1) & (b == j + 1)).any() for j in range(n)] for i in range(m)])
    links = connections(truth, guess)
    assert links.disconnections == np.abs(linked.sum(1) - 1).sum()
    assert links.wrong_connections == (linked.sum(0) - 1).clip(0).sum()
    assert links.breaks().any() == (links.disconnections > 0)
    assert links.bridges().any() == (links.wrong_connections > 0)


def deeppcb_rates(folder):
    """By kind of defect: the shares that give a disconnection, and a wrong connection."""
    outcomes = {kind: [] for kind in range(1, 7)}
    for labels in sorted(folder.glob("*/*_not/*.txt")):
        pictures = labels.parent.with_name(labels.parent.name.removesuffix("_not"))
        template, tested = (
            np.asarray(Image.open(pictures / f"{labels.stem}_{end}.png").convert("L")) < 128
            for end in ("temp", "test")
        )
        for left, top, right, bottom, kind in np.loadtxt(labels, int, ndmin=2):
            guess = template.copy()
            guess[top:bottom, left:right] = tested[top:bottom, left:right]
            links = connections(template, guess)
            outcomes[kind].append((links.disconnections > 0, links.wrong_connections > 0))
    return {kind: np.mean(rows, 0) for kind, rows in outcomes.items()}


def test_real_opens_and_shorts_are_caught_and_spurious_copper_is_not(real_data):
    rates = deeppcb_rates(real_data / "deeppcb/PCBData")
    assert rates[1][0] >= 0.95 and rates[2][1] >= 0.95 and not rates[5].any(), rates


def test_sage_score_reads_folders(sage, tmp_path):
    for name, values in (("truth", WIRES), ("found", changed(np.s_[4, 5], 0))):
        (tmp_path / name).mkdir()
        cv2.imwrite(tmp_path / name / "a.png", values.astype(np.uint8))
    assert (
        "ccr                 0.7500"
        in sage("score", "ospc", tmp_path / "truth", tmp_path / "found")[1]
    )
