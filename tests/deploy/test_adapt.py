import json
from copy import replace

import numpy as np
import pytest
from scipy.special import expit, logit

from mmsafas import engine
from mmsafas.deploy import FASInferencer
from mmsafas.deploy.adapt import adapt
from mmsafas.deploy.calibrate import calibrate
from mmsafas.deploy.correction import fit_to_both_classes, fit_to_live
from mmsafas.deploy.evaluate import evaluate
from mmsafas.errors import UserError
from mmsafas.inference.backends.network import load_network
from mmsafas.prepare.domain import prepare_domain
from tests.support import assert_same_weights, draw_portrait, write_image


def write_camera(directory, seeds, attack=lambda face: (face * (1, 0.9, 0.75)).astype(np.uint8)):
    """Write face crops whose attacks have a yellow tint, a cue that no model was trained on."""
    for seed in seeds:
        face = draw_portrait(seed, 192)[40:-40, 40:-40]
        write_image(directory / f"live/{seed}.png", face)
        if attack:
            write_image(
                directory / f"spoof/{seed}.png",
                attack(draw_portrait(100 + seed, 192)[40:-40, 40:-40]),
            )
    return directory


OPTIONS = {"cropped": True, "quality_gate": False}


def test_adapt_new_attack_cue_lowers_hter_on_other_subjects(finished, tmp_path, cli):
    training_data, test_data = (
        write_camera(tmp_path / "door", range(12)),
        write_camera(tmp_path / "later", range(12, 32)),
    )
    model, out = finished / "final.pth", tmp_path / "new.pth"
    output = cli(
        "adapt", model, training_data, "--out", out, "--cropped", "--no-quality-gate", "--json"
    )
    assert json.loads(output.out)["adapted"]
    before, after = (evaluate(m, test_data, **OPTIONS)["hter"] for m in (model, out))
    assert after <= before / 2 and before > 0.2
    assert evaluate(out, training_data, **OPTIONS)["trained_on"] == ["door"]
    assert "exists already" in cli("adapt", model, training_data, "--out", out, fails=True)


def test_adapt_without_gain_keeps_original_model(finished, tmp_path, monkeypatch):
    def fit_to_swapped_labels(features, logits, is_live, threshold):
        return fit_to_both_classes(features, logits, ~is_live, threshold)

    monkeypatch.setattr("mmsafas.deploy.adapt.fit_to_both_classes", fit_to_swapped_labels)
    model, out = finished / "final.pth", tmp_path / "new.pth"
    assert not adapt(model, write_camera(tmp_path / "door", range(8)), out, **OPTIONS)["adapted"]
    assert_same_weights(model, out)
    assert load_network(out).metadata == load_network(model).metadata


def shift_threshold(checkpoint, data, logit_offset, **changes):
    """Set the threshold ``logit_offset`` above the median logit of ``data``, and return it."""
    results = FASInferencer(checkpoint, quality_gate=False)(data, cropped=True)
    threshold = float(expit(logit(np.median([r["live_score"] for r in results])) + logit_offset))
    network = load_network(checkpoint)
    network.save(replace(network.metadata, threshold=threshold, **changes))
    return threshold


def test_adapt_accepted_live_samples_tightens_and_reports_lost_calibration(
    cli, checkpoint, tmp_path
):
    data, out = write_camera(tmp_path / "door", range(8), attack=None), tmp_path / "new.pth"
    shift_threshold(checkpoint, data, -8)
    calibrate(checkpoint, data, None, calibrated := tmp_path / "old.pth", bpcer=0.9, **OPTIONS)
    threshold = shift_threshold(calibrated, data, -8, threshold_source="reworded text")
    output = cli("adapt", calibrated, data, "--out", out, "--cropped", "--no-quality-gate")
    assert "APCER is unknown" in output.out and "calibration (reworded text)" in output.err
    assert_same_weights(checkpoint, out)
    assert logit(load_network(out).metadata.threshold) - logit(threshold) == pytest.approx(
        4, abs=0.5
    )


def test_adapt_rejected_live_samples_without_attacks_fails(cli, checkpoint, tmp_path):
    data, out = write_camera(tmp_path / "door", range(8), attack=None), tmp_path / "new.pth"
    shift_threshold(checkpoint, data, 0.001)
    command = ("adapt", checkpoint, data, "--out", out, "--cropped", "--no-quality-gate")
    assert "add at least 6 attacks" in cli(*command, fails=True) and not out.exists()


def test_adapt_more_attacks_accepted_fails(checkpoint, tmp_path):
    data, out = write_camera(tmp_path / "door", range(12)), tmp_path / "new.pth"
    (data / "live/0.png").rename(data / "spoof/like_live.png")
    shift_threshold(checkpoint, data, 10)
    with pytest.raises(UserError, match=r"raise the held-out APCER from 0\.0%"):
        adapt(checkpoint, data, out, **OPTIONS)
    assert not out.exists()


def test_corrections_any_logits_never_lower_threshold():
    rng, is_live = np.random.default_rng(0), np.arange(12) < 6
    for _ in range(50):
        threshold = rng.uniform(0.1, 0.9)
        logits = rng.normal(rng.uniform(-8, 8) + 3 * is_live[:, None, None], 1, (12, 2, 1))
        features = rng.normal(size=(12, 2, rng.integers(2)))
        assert fit_to_live(logits[is_live], threshold).threshold >= threshold
        assert fit_to_both_classes(features, logits, is_live, threshold).threshold >= threshold


@pytest.mark.parametrize("data_name", ["data/sim_m", "raw"])
def test_test_target_seen_in_adaptation_is_rejected(cli, checkpoint, tmp_path, data_name):
    """Adapt on sim_m, the target of the run that trained ``checkpoint``."""
    prepare_domain(
        "folder", write_camera(tmp_path / "raw", range(8)), tmp_path / "data/sim_m", cropped=True
    )
    assert adapt(checkpoint, tmp_path / data_name, tmp_path / "new.pth", **OPTIONS)["adapted"]
    message = cli("test", tmp_path / "new.pth", "--data-root", tmp_path / "data", fails=True)
    assert "'sim_m' is not unseen" in message


def test_test_target_seen_in_calibration_is_reported(cli, checkpoint, root):
    calibrate(checkpoint, root / "sim_m", 0.5, quality_gate=False)
    assert load_network(checkpoint).metadata.lineage[-1].name == "sim_m"
    assert engine.test(None, checkpoint, data_root=root)["calibrated_on"] == ["sim_m"]
    assert "Unseen domain" not in cli("test", checkpoint, "--data-root", root).out


def test_adapt_too_few_samples_raises(finished, tmp_path):
    data = write_camera(tmp_path / "door", range(3))
    with pytest.raises(UserError, match="3 live samples and 3 attacks"):
        adapt(finished / "final.pth", data, tmp_path / "new.pth", **OPTIONS)
    assert not (tmp_path / "new.pth").exists()


def test_fit_to_both_classes_without_features_separates_by_threshold():
    logits = np.concatenate([np.full((6, 2, 1), 9.0), np.full((6, 2, 1), 3.0)])
    is_live, empty_features = np.arange(12) < 6, np.zeros((12, 2, 0))
    correction = fit_to_both_classes(empty_features, logits, is_live, 0.5)
    assert (correction.predict_accepted(empty_features, logits).all(1) == is_live).all()
