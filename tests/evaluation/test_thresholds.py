"""Seeded property tests of ``select_threshold`` on simulated cameras."""

import numpy as np
import pytest
from scipy.special import expit, logit, ndtr

from mmsafas.evaluation.thresholds import Request, select_threshold
from mmsafas.formats.scores import Scores

RECORDING_DEVIATION = 1.5


def simulate_camera(rng, means, recording_count, frame_count=1, frame_deviation=0.0):
    """Return scores whose logits are normal. ``means`` are those of the attacks and of live."""
    recordings = np.repeat(np.arange(2 * recording_count), frame_count)
    is_live = recordings >= recording_count
    logits = rng.normal(0, RECORDING_DEVIATION, 2 * recording_count)[recordings]
    logits += np.where(is_live, means[1], means[0]) + rng.normal(0, frame_deviation, len(logits))
    return Scores.from_columns(expit(logits), is_live, subject=recordings.astype(str))


@pytest.mark.parametrize("rate", ["apcer", "bpcer"])
@pytest.mark.parametrize("observed", [False, True])
def test_select_threshold_named_recordings_bounds_hold_in_95_percent_of_cameras(rate, observed):
    rng, violations = np.random.default_rng(0), []
    for _ in range(500):
        means, frame_deviation = rng.uniform([-5, 1], [0, 6]), rng.choice([0, 0.3])
        scores = simulate_camera(rng, means, rng.integers(5, 120), 3, frame_deviation)
        result = select_threshold(scores, Request(rate, rng.choice([0.05, 0.1]), observed), 0.5)
        deviation = np.hypot(RECORDING_DEVIATION, frame_deviation)
        far, live_acceptance = ndtr((means - logit(result.threshold)) / deviation)
        violations.append(
            (far > result.apcer_upper_bound, 1 - live_acceptance > result.bpcer_upper_bound)
        )
    assert 0 < np.mean(violations, axis=0).min() <= np.mean(violations, axis=0).max() <= 0.05


def test_select_threshold_any_request_loosens_only_with_support_and_gain():
    rng, loosened_count = np.random.default_rng(0), 0
    for _ in range(1000):
        means, previous = np.sort(rng.uniform(-9, 6, 2)), rng.uniform(0.2, 0.9)
        scores = simulate_camera(rng, means, rng.choice([1, 3, 28, 58, 59, 150]))
        request = Request(rng.choice(["apcer", "bpcer"]), 0.05, rng.random() < 0.5)
        threshold = select_threshold(scores, request, previous).threshold
        attacks, live = scores.score[~scores.is_live], scores.get_live_scores()
        if request.rate == "apcer":
            assert (attacks >= threshold).mean() <= 0.05
        if threshold < previous:
            loosened_count += 1
            assert len(attacks) >= 59 and (attacks >= threshold).sum() <= {59: 0, 150: 2}[len(live)]
            assert (live < threshold).sum() < (live < previous).sum()
            assert logit(live[live >= threshold].min()) - logit(threshold) < 0.01
    assert loosened_count > 50


@pytest.mark.parametrize(("attack_count", "accepted_count"), [(299, 0), (472, 0), (473, 1)])
def test_select_threshold_one_percent_allows_an_error_from_473_attacks(
    attack_count, accepted_count
):
    attacks = np.linspace(0.1, 0.9, attack_count)
    is_live = np.arange(2 * attack_count) >= attack_count
    scores = Scores.from_columns(
        np.r_[attacks, attacks + 1e-4], is_live, subject=np.arange(len(is_live))
    )
    result = select_threshold(scores, Request("apcer", 0.01), 0.5)
    assert (attacks >= result.threshold).sum() == accepted_count
    assert result.apcer_upper_bound <= 0.01
