from fractions import Fraction
from itertools import pairwise

import numpy as np
import pytest

from mmsafas.evaluation.diagnostics import compute_alignment, compute_separability
from mmsafas.evaluation.intervals import compute_confidence_intervals
from mmsafas.evaluation.metrics import evaluate_scores
from mmsafas.evaluation.probability import compute_live_probability
from mmsafas.evaluation.selection import apply_rules
from mmsafas.formats.score_files import read_scores, write_scores
from mmsafas.formats.scores import Scores
from tests.support import read_reference


@pytest.mark.parametrize("case", read_reference("paper_metrics"), ids=lambda case: case["name"])
def test_evaluate_reference_cases_match_paper_metrics(case):
    result = evaluate_scores(Scores.from_columns(case["scores"], case["is_live"]))
    expected = pytest.approx([case["hter"], case["auc"], case["tpr95"]], abs=1e-9)
    assert [result["paper_hter"], result["auc"], result["paper_tpr95"]] == expected


@pytest.mark.parametrize("seed", range(60))
def test_evaluate_random_scores_match_definitions(seed):
    rng = np.random.default_rng(seed)
    size = rng.integers(2, 90)
    is_live = np.r_[True, False, rng.random(size - 2) < rng.uniform(0.2, 0.8)]
    score = np.round(rng.normal(is_live * 1.0), seed % 3)  # rounding makes ties
    attack_types = rng.choice(["print", "replay", "mask"], size)
    live, attacks = score[is_live], score[~is_live]

    def compute_far(t, scores=attacks):
        return Fraction(int((scores >= t).sum()), len(scores))

    def compute_frr(t):
        return 1 - compute_far(t, live)

    def compute_apcer(t):
        return max(
            compute_far(t, score[~is_live & (attack_types == attack_type)])
            for attack_type in set(attack_types[~is_live])
        )

    levels = sorted(set(score))
    candidates = [levels[0], *((a + b) / 2 for a, b in pairwise(levels)), levels[-1] + 1]
    eer_threshold = min(
        candidates,
        key=lambda t: (abs(compute_far(t) - compute_frr(t)), compute_far(t) + compute_frr(t)),
    )
    threshold = float(rng.choice(score))
    expected = {
        "auc": np.mean([(a > b) + (a == b) / 2 for a in live for b in attacks]),
        "eer": (compute_far(eer_threshold) + compute_frr(eer_threshold)) / 2,
        "hter": (compute_far(threshold) + compute_frr(threshold)) / 2,
        "apcer": compute_apcer(threshold),
        "bpcer": compute_frr(threshold),
        "acer": (compute_apcer(threshold) + compute_frr(threshold)) / 2,
    }
    scores = Scores.from_columns(score, is_live, attack_type=attack_types)
    result = evaluate_scores(scores, threshold)
    assert {key: result[key] for key in expected} == pytest.approx(
        {k: float(v) for k, v in expected.items()}
    )
    assert evaluate_scores(scores)["threshold"] == pytest.approx(eer_threshold)
    for limit, value in result["bpcer_at_apcer"].items():
        assert value == pytest.approx(
            float(min(compute_frr(t) for t in candidates if compute_apcer(t) <= Fraction(limit)))
        )
    assert result["apcer_at_bpcer"]["0.01"] == pytest.approx(
        float(min(compute_apcer(t) for t in candidates if compute_frr(t) <= Fraction("0.01")))
    )
    for limit, value in result["tpr_at_fpr"].items():
        assert 1 - value == pytest.approx(
            float(min(compute_frr(t) for t in candidates if compute_far(t) <= Fraction(limit)))
        )


def test_evaluate_separable_scores_selects_midpoint_threshold():
    assert (
        evaluate_scores(Scores.from_columns([0.1, 0.2, 0.8, 0.99], [0, 0, 1, 1]))["threshold"]
        == 0.5
    )
    assert evaluate_scores(Scores.from_columns([0.5, np.nextafter(0.5, 1)], [0, 1]))["hter"] == 0


def test_live_probability_saturating_logits_keeps_order():
    logits = np.array([-900, -120, -40, -18, 0, 18, 19, 40, 41, 120, 900], np.float32)[:, None]
    scores = compute_live_probability(logits)
    assert (np.diff(scores) > 0).all() and 0 < scores[0] < scores[-1] < 1
    np.testing.assert_allclose(
        scores, (1 + np.tanh(logits[:, 0].astype(float) / 2)) / 2, atol=2.1e-9
    )
    assert np.isnan(compute_live_probability(np.array([[np.inf, 0.0], [np.nan, 0.0]]))).all()


def test_evaluate_failures_to_acquire_are_counted_separately():
    result = evaluate_scores(
        Scores.from_columns([0.9, np.nan, 0.1, np.nan, np.nan], [1, 1, 0, 0, 0])
    )
    assert (result["failed_live"], result["failed_attacks"], result["failure_to_acquire"]) == (
        1,
        2,
        0.6,
    )
    assert (result["num_live"], result["num_attacks"], result["hter"]) == (1, 1, 0)


def test_intervals_repeated_rows_keep_width():
    """Copies of a subject's samples add no information, so they must not narrow the interval."""
    rng = np.random.default_rng(0)
    is_live = np.arange(200) % 2 == 0
    original = Scores.from_columns(
        rng.normal(is_live * 1.0), is_live, subject=(np.arange(200) // 2).astype(str)
    )
    repeated = original[np.repeat(np.arange(200), 9)]
    as_rows = Scores.from_columns(
        repeated.score, repeated.is_live, subject=np.arange(len(repeated))
    )
    widths = [
        np.ptp(compute_confidence_intervals(s, 0.5, 300)["hter"])
        for s in (original, repeated, as_rows)
    ]
    hter = evaluate_scores(original, 0.5)["hter"]
    assert widths[0] == pytest.approx(2 * 1.96 * np.sqrt(hter * (1 - hter) / 200), rel=0.2)
    assert widths[1] == pytest.approx(widths[0]) and widths[2] < widths[0] / 2


def test_apply_rules_history_selects_expected_epochs():
    def make_evaluation(epoch):
        val = {"eer": 0.0 if epoch in (3, 5) else 0.1, "auc": 1.0}
        target = {
            "auc": 0.99 if epoch == 2 else 0.8,
            "hter": epoch / 50,
            "paper_hter": epoch / 100,
            "paper_tpr95": 0.5,
        }
        return {"epoch": epoch, "val": val, "target": target}

    rules = apply_rules([make_evaluation(epoch) for epoch in range(1, 13)])
    assert (rules["source-val"]["epochs"], rules["source-val"]["hter"]) == ([5], 0.1)
    assert (rules["oracle"]["epochs"], rules["oracle"]["hter"]) == ([2], 0.02)
    assert rules["last-10"]["hter"] == pytest.approx(0.075)


def test_diagnostics_orthogonal_classes_match_definitions():
    features, is_live = np.array([[1.0, 0], [3, 0], [0, 2]]), np.array([True, True, False])
    assert compute_separability(features, is_live) == pytest.approx(1)
    assert compute_alignment(features, is_live, np.array([[5.0, -5], [1, 1]])) == pytest.approx(0.5)


def test_evaluate_blank_attack_type_merges_with_attack():
    result = evaluate_scores(
        Scores.from_columns([0.9, 0.8, 0.1], [1, 0, 0], attack_type=["", "", "attack"]), 0.5
    )
    assert (result["far"], result["apcer_by_type"], result["num_attacks"]) == (
        0.5,
        {"attack": 0.5},
        2,
    )


@pytest.mark.parametrize("seed", range(20))
def test_evaluate_any_attack_type_names_keep_pooled_rates(seed, tmp_path):
    rng = np.random.default_rng(seed)
    is_live = np.r_[True, False, rng.random(58) < 0.3]
    score = np.r_[0.7, 0.6, np.where(rng.random(58) < 0.1, np.nan, rng.random(58))]
    names = ["", " ", "attack", "Attack", "print", "PRINT", "live", "nan", "=x", "é", "e\u0301"]
    typed = Scores.from_columns(score, is_live, attack_type=rng.choice(names, 60))
    result, untyped = (
        evaluate_scores(typed, 0.5),
        evaluate_scores(Scores.from_columns(score, is_live), 0.5),
    )
    pooled = ("auc", "eer", "hter", "far", "bpcer", "false_accepts", "num_attacks")
    assert [result[key] for key in pooled] == [untyped[key] for key in pooled]
    assert sum(result["failed_by_type"].values()) == result["failed_attacks"]
    write_scores(tmp_path / "scores.csv", typed)
    assert evaluate_scores(read_scores(tmp_path / "scores.csv"), 0.5) == result


def test_evaluate_failures_reports_types_and_bpcer_with_failures():
    attack_types = ["", "", "", "", "print", "print", "mask"]
    score = [0.9, 0.2, 0.8, np.nan, 0.1, np.nan, np.nan]
    result = evaluate_scores(
        Scores.from_columns(score, [1, 1, 1, 1, 0, 0, 0], attack_type=attack_types), 0.5
    )
    assert result["failed_by_type"] == {"mask": 1, "print": 1}
    assert (result["bpcer"], result["bpcer_with_failures"]) == (1 / 3, 0.5)


def test_intervals_no_errors_have_positive_upper_bound():
    live_only = Scores.from_columns(np.linspace(0.6, 0.9, 10), [True] * 10, subject=np.arange(10))
    assert compute_confidence_intervals(live_only, 0.5, 50) == {
        "bpcer": (0, pytest.approx(0.3085, abs=1e-4))
    }


def test_intervals_single_live_recording_gives_apcer_interval_only():
    is_live = np.arange(40) < 20
    names = np.where(is_live, 99, np.arange(40))
    scores = Scores.from_columns(
        np.random.default_rng(0).normal(is_live * 1.0), is_live, subject=names
    )
    assert list(compute_confidence_intervals(scores, 0.5, 50)) == ["apcer"]


def test_intervals_separated_recordings_do_not_prove_auc_of_one():
    scores = Scores.from_columns(
        [0.9, 0.8, 0.7, 0.3, 0.2, 0.1], [1, 1, 1, 0, 0, 0], subject=np.arange(6)
    )
    assert compute_confidence_intervals(scores, 0.5, 50)["auc"] == (
        pytest.approx(0.2924, abs=1e-4),
        1,
    )
