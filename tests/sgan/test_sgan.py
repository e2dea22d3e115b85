import json

import pytest
import torch
from mmengine.hooks import Hook

from mmsafas import engine
from mmsafas.config.loading import load_config
from mmsafas.datasets import FASDataset
from mmsafas.errors import UserError
from mmsafas.sgan import SGAN, AttackCrops, GaussianGrid
from tests.support import assert_same_weights, load_tiny_config, read_weights

SHORT = {"train_dataloader.dataset.size": 640, "train_cfg.max_epochs": 2}


@pytest.mark.parametrize("pair_count", [1, 3])
def test_sgan_modified_global_pair_leaves_local_pairs_unchanged(tmp_path, pair_count):
    class PerturbGlobalPair(Hook):
        def before_train_iter(self, runner, batch_idx, data_batch=None):
            for network in (
                runner.model.generator,
                runner.model.discriminator,
                runner.model.messengers,
            ):
                for parameter in network.parameters():
                    parameter.data.mul_(-1.1)

    weights = []
    for name in ("plain", "scrambled"):
        cfg = load_config(
            "sgan_mixture",
            work_dir=tmp_path / name,
            options=SHORT | {"model.num_pairs": pair_count},
        )
        runner = engine.build_runner(cfg)
        initial = {key: value.clone() for key, value in runner.model.state_dict().items()}
        if name == "scrambled":
            runner.register_hook(PerturbGlobalPair())
        weights.append(runner.train().state_dict())
    for key, value in weights[0].items():
        assert not torch.equal(value, initial[key]), f"{key} was not updated"
        if not key.startswith("messengers"):
            assert torch.equal(value, weights[1][key]) == key.startswith("local_"), key


def test_sgan_resumed_run_matches_and_reports_coverage(cli, tmp_path):
    for name, epochs, flags in (("a", 2, []), ("b", 1, []), ("b", 2, ["--resume"])):
        options = ("train_dataloader.dataset.size=640", f"train_cfg.max_epochs={epochs}")
        cli(
            "train",
            "sgan_mixture",
            "--work-dir",
            tmp_path / name,
            *flags,
            "--cfg-options",
            *options,
        )
    assert_same_weights(tmp_path / "a/final.pth", tmp_path / "b/final.pth")
    assert len(json.loads((tmp_path / "a/coverage.json").read_text())["local"]) == 5


def test_compute_coverage_counts_modes_and_close_samples():
    grid = GaussianGrid()
    assert grid.compute_coverage(grid.points) == {
        "modes": 25,
        "good_share": pytest.approx(0.989, abs=0.005),
    }
    assert grid.compute_coverage(torch.cat([grid.modes[:3], grid.modes[:3] + 0.5])) == {
        "modes": 3,
        "good_share": 0.5,
    }


def test_write_attacks_hook_samples_extend_only_their_source(root, finished, tmp_path):
    extra = tmp_path / "extra"
    for domain in ("sim_o", "sim_m"):
        options = {"train_cfg.max_epochs": 1, "custom_hooks.0.out": str(extra)}
        engine.train(
            "sgan_attacks",
            data_root=root,
            sources=[domain],
            work_dir=tmp_path / domain,
            options=options,
        )
    sources = ["sim_o", "sim_c", "sim_i"]
    train, val = (
        FASDataset(root, sources, "sim_m", s, extra_train=extra).clips for s in ("train", "val")
    )
    generated = train[train.attack_type == "sgan"]
    assert (
        generated.domain.tolist() == ["sim_o"] * 5
        and not generated.is_live.any()
        and "sgan" not in val.attack_type
    )
    attacks = AttackCrops(data_root=root, sources=["sim_o"])
    assert len(attacks) == 10 and set(attacks.clips.subject).isdisjoint(val.subject)
    engine.train(load_tiny_config(root, tmp_path / "run", {"extra_train": str(extra)}))
    assert read_weights(tmp_path / "run/final.pth")["head.planes"].isfinite().all()


def test_sgan_too_few_clips_or_pairs_raises(root):
    with pytest.raises(UserError, match="at least 8 attack clips, got"):
        AttackCrops(data_root=root, sources=["sim_o"], holdout=0.7)
    with pytest.raises(UserError, match="num_pairs >= 1, got 0"):
        SGAN(num_pairs=0)
