import json
from copy import replace

import numpy as np
import pytest

from mmsafas.evaluation.comparison import ScoredRun, compare_scores, compute_paired_difference
from mmsafas.evaluation.metrics import evaluate_scores
from mmsafas.formats.score_files import write_scores
from mmsafas.formats.scores import Scores

SUBJECT, IS_LIVE = np.repeat(np.arange(30), 8), np.arange(240) % 2 == 0
SAMPLES = Scores.from_columns(np.zeros(240), IS_LIVE, subject=SUBJECT, key=np.arange(240))


def simulate_runs(rng, seeds, gap=0.0):
    """Simulate two methods, with shared and per-method subject effects, and seed effects."""
    shared_effects, method_effects = rng.normal(0, 0.5, 30), rng.normal(0, 0.4, (2, 30))

    def simulate_run(method):
        skill = 1 + gap * method + rng.normal(0, 0.08 * (seeds > 1))
        margin = skill + (shared_effects + method_effects[method])[SUBJECT] + rng.normal(0, 1, 240)
        return ScoredRun(replace(SAMPLES, score=np.where(IS_LIVE, margin, -margin)), 0.0)

    return [(simulate_run(0), simulate_run(1)) for _ in range(seeds)]


@pytest.mark.parametrize("seeds", [1, 3])
@pytest.mark.parametrize("metric", ["hter", "auc"])
def test_paired_difference_simulated_methods_has_nominal_size_and_high_power(metric, seeds):
    def compute_rejection_rate(gap, trial_count):
        differences = [
            compute_paired_difference([simulate_runs(rng, seeds, gap)], metric)
            for _ in range(trial_count)
        ]
        return np.mean([not low <= 0 <= high for _, low, high in differences])

    rng = np.random.default_rng(0)
    assert 0.025 <= compute_rejection_rate(0, 500) <= 0.075
    assert compute_rejection_rate(0.8, 50) >= 0.9


def test_paired_difference_folds_with_same_subjects_keeps_interval():
    pairs = simulate_runs(np.random.default_rng(0), 1)
    single_fold = compute_paired_difference([pairs], "hter")
    assert compute_paired_difference([pairs] * 4, "hter", ["oulu"] * 4) == pytest.approx(
        single_fold
    )


def test_paired_difference_one_live_subject_per_domain_has_nominal_size():
    """Each method has a random effect on each live subject, which one domain cannot estimate."""
    rng = np.random.default_rng(0)
    samples = Scores.from_columns(
        np.zeros(40), IS_LIVE[:40], subject=np.where(IS_LIVE, 99, SUBJECT)[:40]
    )

    def simulate_run():
        margin = 1 + rng.normal(0, 0.7) * samples.is_live + rng.normal(0, 1, 40)
        return ScoredRun(replace(samples, score=np.where(samples.is_live, margin, -margin)), 0.0)

    differences = [
        compute_paired_difference([[(simulate_run(), simulate_run())] for _ in range(6)], "hter")
        for _ in range(300)
    ]
    assert 0.02 <= np.mean([not low <= 0 <= high for _, low, high in differences]) <= 0.08


def test_metrics_against_reordered_file_matches_rows_by_key(cli, tmp_path):
    (((a, _), (b, _)),) = simulate_runs(np.random.default_rng(1), 1, gap=1)
    write_scores(tmp_path / "a.csv", a)
    write_scores(tmp_path / "b.csv", b[np.arange(240)[::-1]])
    command = ("metrics", tmp_path / "a.csv", "--against", tmp_path / "b.csv", "--threshold", 0)
    comparison = json.loads(cli(*command, "--json").out)["comparison"]
    for metric in ("hter", "auc"):
        expected = evaluate_scores(a, 0)[metric] - evaluate_scores(b, 0)[metric]
        assert comparison[metric]["difference"] == pytest.approx(expected)
    assert cli(*command).out.count("b.csv is better") == 2
    with pytest.raises(ValueError, match="same samples, got 240 and 239"):
        compare_scores(a, b[np.arange(239)], 0, 0)


@pytest.mark.parametrize("subject", [np.full(240, ""), IS_LIVE.astype(str)])
def test_metrics_unnamed_or_single_recordings_give_no_interval_or_winner(cli, tmp_path, subject):
    (((a, _), (b, _)),) = simulate_runs(np.random.default_rng(1), 1, gap=1)
    for name, scores in (("a.csv", a), ("b.csv", b)):
        write_scores(tmp_path / name, replace(scores, subject=subject))
    command = ("metrics", tmp_path / "a.csv", "--against", tmp_path / "b.csv", "--intervals")
    output = cli(*command, "--threshold", 0, "--json")
    result = json.loads(output.out)
    expected = pytest.approx(evaluate_scores(a, 0)["hter"] - evaluate_scores(b, 0)["hter"])
    assert result["comparison"]["hter"] == {
        "difference": expected,
        "interval": None,
        "better": None,
    }
    assert result["intervals"] == {} and "no interval for AUC" in output.err
    assert "is better" not in cli(*command).out
