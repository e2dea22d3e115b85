"""Frozen branches, cross-validation over the sources, and distillation."""

import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.special import logit

from mmsafas import engine
from mmsafas.datasets.transforms import bind_views
from mmsafas.deploy.evaluate import evaluate
from mmsafas.engine import FASTrainLoop
from mmsafas.engine.frozen.encoding import AugmentationPasses
from mmsafas.errors import UserError
from mmsafas.evaluation import metrics
from mmsafas.formats.manifest import read_manifest, write_manifest
from mmsafas.formats.score_files import read_scores
from mmsafas.inference.backends.network import load_network
from mmsafas.models import FASClassifier, MultiHyperplaneHead
from mmsafas.prepare.synth import synthesize_corpus
from tests.context_configs import load_tiny_context_config
from tests.support import assert_same_weights, read_weights, write_image

pytestmark = pytest.mark.usefixtures("empty_cache")


@pytest.fixture(scope="module")
def small_root(tmp_path_factory):
    synthesize_corpus(
        path := tmp_path_factory.mktemp("small"), subjects=3, takes=1, frames=1, workers=1
    )
    return path


def test_features_any_method_encoded_again_only_for_new_pixels_or_weights(
    small_root, tmp_path, encoded_rows
):
    root = shutil.copytree(small_root, tmp_path / "data")
    engine.train(load_tiny_context_config(root, tmp_path / "first"))
    sources = sum(len(read_manifest(root / f"sim_{letter}")) for letter in "oci")
    assert sum(encoded_rows) == 2 * sources + len(read_manifest(root / "sim_m"))
    encoded_rows.clear()
    engine.train(load_tiny_context_config(root, tmp_path / "again"))
    assert_same_weights(tmp_path / "first/final.pth", tmp_path / "again/final.pth")
    for method in ("erm", "supcon", "pgirm"):
        engine.train(load_tiny_context_config(root, tmp_path / method, config=f"frozen_{method}"))
    assert not encoded_rows
    assert len(read_weights(tmp_path / "erm/final.pth")["head.planes"]) == 1

    changed = root / read_manifest(root / "sim_o").list_context_frames(0)[0].path
    write_image(changed, np.full((400, 400, 3), 90, np.uint8))
    engine.train(load_tiny_context_config(root, tmp_path / "changed"))
    assert sum(encoded_rows) == 2
    engine.train(
        load_tiny_context_config(root, tmp_path / "other weights", seed=1)
    )  # the encoders are random
    assert sum(encoded_rows) > 2 * sources


def test_deployed_model_scores_match_cached_features(small_root, tmp_path):
    runner = engine.build_runner(load_tiny_context_config(small_root, tmp_path / "run"))
    initial_state = {k: v.clone() for k, v in runner.model.state_dict().items()}
    runner.train()
    for key, value in read_weights(final := tmp_path / "run/final.pth").items():
        is_trainable = key.startswith(("head.", "backbone.adapter.", "backbone.norm."))
        assert torch.equal(value, initial_state[key]) != is_trainable, key
    trained = read_scores(next((tmp_path / "run/scores").glob("*_target.csv")))
    scores = tmp_path / "deployed.csv"
    evaluate(final, small_root / "sim_m", score_file=scores, quality_gate=False)
    np.testing.assert_allclose(read_scores(scores).score, trained.score, atol=1e-5)
    for config in (None, tmp_path / "run/safas_accurate.py"):  # the saved one has sorted keys
        tested = engine.test(config, final, data_root=small_root)
        retested = read_scores(Path(tested["work_dir"], "scores.csv"))
        np.testing.assert_allclose(retested.score, trained.score, atol=1e-5)


@pytest.fixture
def fold_batches(monkeypatch):
    """Record the training batches of each fold model, in the order of the folds."""
    batches, train_step, train_fold_model = (
        {},
        FASClassifier.train_step,
        FASTrainLoop.train_fold_model,
    )

    def record_fold(self, model, fold):
        def record_batch(batch, optim_wrapper):
            batches.setdefault(fold, []).append(batch | {"clips": fold.features.dataset.clips})
            return train_step(model, batch, optim_wrapper)

        model.train_step = record_batch
        train_fold_model(self, model, fold)

    monkeypatch.setattr(FASTrainLoop, "train_fold_model", record_fold)
    return batches.values()


def list_trained_values(fold_batches, column):
    """Return, for each fold, the value of ``column`` for each clip that it was trained on."""
    return [
        batches[0]["clips"]
        .get_column(column)[np.unique(torch.cat([b["clip"] for b in batches]))]
        .tolist()
        for batches in fold_batches
    ]


def read_validation_scores(work_dir):
    return read_scores(max((work_dir / "scores").glob("*_val.csv")))


def test_folds_unnamed_subjects_keep_recordings_whole(small_root, tmp_path, fold_batches):
    domain = shutil.copytree(small_root / "sim_o", tmp_path / "data/door")
    clips = read_manifest(domain)
    rows = [clips.get_clip(row) for row in range(len(clips))]
    write_manifest(domain, (c._replace(subject="", columns={"video": c.subject}) for c in rows))
    engine.train(load_tiny_context_config(tmp_path / "data", tmp_path / "run", sources=["door"]))
    counts = [Counter(videos) for videos in list_trained_values(fold_batches, "video")]
    assert [list(count.values()) for count in counts] == [[len(clips) // 3] * 2] * 3


def test_folds_with_load_from_start_from_its_weights_also_on_resume(small_root, tmp_path):
    engine.train(
        load_tiny_context_config(small_root, tmp_path / "first", sources=["sim_o", "sim_c"])
    )
    options = {
        "load_from": str(tmp_path / "first/final.pth"),
        "optim_wrapper.optimizer.lr": 0,
        "train_cfg.max_epochs": 1,
    }
    content = torch.load(options["load_from"])
    content["state_dict"]["head.biases"] += 15
    torch.save(content, options["load_from"])
    engine.train(load_tiny_context_config(small_root, work_dir := tmp_path / "tuned", options))
    results = [read_validation_scores(work_dir)]
    engine.train(
        load_tiny_context_config(small_root, work_dir, options | {"train_cfg.max_epochs": 2}),
        resume=True,
    )
    for scores in (*results, read_validation_scores(work_dir)):
        assert np.median(logit(scores.score)) > 10
        assert {key.partition("/")[0] for key in scores.key} == {"sim_i"}  # the unseen source


def test_folds_per_protocol_schedule_equals_explicit_schedule(small_root, tmp_path):
    for name, gamma in (("explicit", 0.1), ("per_protocol", {"default": 1.0, "OCI_M": 0.1})):
        options = {"param_scheduler": [{"type": "ExponentialLR", "gamma": gamma}]}
        engine.train(load_tiny_context_config(small_root, tmp_path / name, options))
    expected = read_validation_scores(tmp_path / "explicit").score
    np.testing.assert_array_equal(read_validation_scores(tmp_path / "per_protocol").score, expected)


def test_threshold_without_holdout_comes_from_left_out_sources(small_root, tmp_path, fold_batches):
    result = engine.train(load_tiny_context_config(small_root, tmp_path / "with"))
    trained_on = [
        {name[-1] for name in names} for names in list_trained_values(fold_batches, "domain")
    ]
    assert trained_on == [set("ci"), set("oi"), set("oc")]
    left_out = read_scores(next((tmp_path / "with/scores").glob("*_val.csv")))
    assert result["threshold"] == metrics.evaluate_scores(left_out)["threshold"] != 0.5
    assert result["rule"] == "source-val" and "source cameras" in result["threshold_source"]
    without_target = engine.train(
        load_tiny_context_config(small_root, tmp_path / "without", sources=result["sources"])
    )
    assert without_target["threshold"] == result["threshold"]  # so the target has no influence
    single = engine.train(
        load_tiny_context_config(small_root, tmp_path / "single", sources=["sim_o"])
    )
    assert "subjects left out" in single["threshold_source"]
    with_holdout = engine.train(
        load_tiny_context_config(small_root, tmp_path / "holdout", {"holdout": 0.3})
    )
    assert "held out" in with_holdout["threshold_source"]


def test_head_prior_changes_score_but_not_loss():
    head = MultiHyperplaneHead(5, num_domains=2, prior_weights=(0.5, 0.25))
    features, other = torch.randn(4, 5), torch.zeros(4, 5)
    other[:, :3] = features[:, :3]
    prior = features[:, 3:] @ torch.tensor([[0.5], [0.25]])
    torch.testing.assert_close(head(features), head(other) + prior)
    labels = {"gt_label": torch.tensor([0, 1, 0, 1]), "domain": torch.tensor([0, 0, 1, 1])}
    assert head.loss(features, labels)["loss_cls"] == head.loss(other, labels)["loss_cls"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model.head.prior_weights": (0.25, 0.25)}, "gives 1 live logits"),
        ({"model.backbone.frozen": False}, "requires frozen Branches"),
        ({"model.input_size": 64}, "sets the sizes of its views"),
    ],
)
def test_frozen_config_incompatible_settings_raise(small_root, tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        engine.train(load_tiny_context_config(small_root, tmp_path, options))


def make_student_options(teacher):
    return {
        "model.backbone.branches.scene.model_name": "test_resnet",
        "model.backbone.branches.scene.blocks": None,
        "model.backbone.branches.scene.context": 1.5,  # unlike the teacher's view
        "model.losses.distillation.teacher": str(teacher),
    }


def test_student_folds_learn_from_teachers_without_their_cameras(
    small_root, tmp_path, fold_batches
):
    """Give the teacher that was trained on every source a bias, which shows in its logits."""
    engine.train(load_tiny_context_config(small_root, tmp_path / "teacher"))
    content = torch.load(teacher := tmp_path / "teacher/final.pth")
    content["state_dict"]["head.biases"] += 100
    torch.save(content, teacher)
    options = make_student_options(teacher)
    engine.train(load_tiny_context_config(small_root, tmp_path / "student", options, "safas_fast"))
    logits = [torch.cat([b["teacher_logits"] for b in fold]) for fold in list(fold_batches)[3:]]
    assert len(logits) == 3 and all(fold.median() < 10 for fold in logits)

    content["meta"] = {"epoch": 3}  # as in a teacher that stores no fold models
    torch.save(content, teacher)
    result = engine.train(
        load_tiny_context_config(small_root, tmp_path / "alone", options, "safas_fast")
    )
    assert not any("teacher_logits" in fold[0] for fold in list(fold_batches)[6:])
    assert "without the teacher" in result["threshold_source"]


def test_student_teacher_logits_come_from_same_scenes(small_root, tmp_path, encoded_rows):
    load_tiny_context_config(small_root, tmp_path).dump(teacher := tmp_path / "teacher.py")
    student = make_student_options(teacher)
    engine.train(load_tiny_context_config(small_root, tmp_path / "fast", student, "safas_fast"))
    *sources, target = (len(read_manifest(small_root / f"sim_{letter}")) for letter in "ocim")
    assert sum(encoded_rows) == 2 * (2 * sum(sources) + target)  # each model saw each scene once

    student["model.losses.distillation.teacher"] = str(tmp_path / "fast/teacher/final.pth")
    runner = engine.build_runner(
        load_tiny_context_config(small_root, tmp_path / "reused", student, "safas_fast")
    )
    features, network = (
        runner.train_dataloader.dataset,
        load_network(tmp_path / "fast/teacher/final.pth"),
    )
    logits = features.teacher.final
    images = features.dataset.replace_pipeline(bind_views(features.pipeline, network.model.views))
    scenes = AugmentationPasses(images, 1).__getitems__(range(8))
    direct = network.compute_logits([view.flatten(0, 1) for view in scenes["views"]]).ravel()
    expected = direct - logit(network.metadata.threshold)
    np.testing.assert_allclose(logits[:8].ravel(), expected, atol=0.25 * expected.std())
    model, batch = runner.model, next(iter(runner.train_dataloader))
    loss = model(**model.data_preprocessor(batch, True), mode="loss")["loss_distillation"]
    assert torch.autograd.grad(loss, model.head.planes)[0].abs().max() > 0

    leaking = load_tiny_context_config(
        small_root, tmp_path / "leak", student, "safas_fast", target="sim_o"
    )
    with pytest.raises(UserError, match="a target must stay unseen"):
        engine.train(leaking)
