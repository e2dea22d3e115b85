"""A run that starts from a checkpoint inherits its hyperplanes and its lineage."""

import json
import shutil

import pytest
import torch

from mmsafas import engine
from mmsafas.errors import UserError
from mmsafas.formats.checkpoint import read_checkpoint
from tests.support import load_tiny_config, read_weights


def make_initial_options(checkpoint, method="load_from"):
    if method == "load_from":
        return {"load_from": str(checkpoint)}
    start = dict(type="Pretrained", checkpoint=str(checkpoint), prefix="backbone")
    return {"model.backbone.init_cfg": start}


@pytest.fixture(scope="module")
def tuned(root, finished, tmp_path_factory):
    """From sim_o, sim_c and sim_i to sim_i and sim_m, at a rate that changes no weight."""
    work_dir = tmp_path_factory.mktemp("tuned")
    options = make_initial_options(finished / "final.pth") | {"optim_wrapper.optimizer.lr": 0}
    engine.train(load_tiny_config(root, work_dir, options, sources=["sim_i", "sim_m"]))
    return work_dir / "final.pth"


@pytest.fixture
def root_with_copy(root, tmp_path):
    """The data root, in which sim_o is there again as ``renamed``."""
    copy = shutil.copytree(root, tmp_path / "root")
    shutil.copytree(copy / "sim_o", copy / "renamed")
    return copy


def test_fine_tuning_keeps_known_hyperplane_and_averages_for_new_source(finished, tuned):
    before, after = read_weights(finished / "final.pth"), read_weights(tuned)
    for key in ("head.planes", "head.biases"):
        torch.testing.assert_close(after[key], torch.stack([before[key][2], before[key].mean(0)]))
    assert torch.equal(after["backbone.net.bn1.weight"], before["backbone.net.bn1.weight"])


def test_fine_tuning_metadata_has_full_lineage(tuned):
    metadata = read_checkpoint(tuned)[1]
    assert metadata.sources == ("sim_i", "sim_m")
    assert [seen.name for seen in metadata.lineage] == ["sim_o", "sim_c", "sim_i", "sim_m"]


@pytest.mark.parametrize("target", ["sim_o", "renamed"])
def test_target_in_inherited_lineage_is_rejected(cli, root_with_copy, tuned, tmp_path, target):
    domains = {"sources": ["sim_i", "sim_m"], "target": target}
    for method in ("load_from", "init_cfg"):
        with pytest.raises(UserError, match="a source of the weights that start this run"):
            engine.train(
                load_tiny_config(
                    root_with_copy,
                    tmp_path / method,
                    make_initial_options(tuned, method),
                    **domains,
                )
            )
    arguments = ("--data-root", root_with_copy, "--work-dir", tmp_path / "test", "--target", target)
    assert "a source of this checkpoint" in cli("test", tuned, *arguments, fails=True)
    measured = cli("evaluate", tuned, root_with_copy / target, "--no-quality-gate", "--json")
    assert json.loads(measured.out)["trained_on"] == [target]


def test_train_copy_of_source_as_target_raises(root_with_copy, tmp_path):
    with pytest.raises(UserError, match=r"then named 'sim_o'.*a source of this run"):
        engine.train(load_tiny_config(root_with_copy, tmp_path / "run", target="renamed"))
    shutil.copytree(root_with_copy / "sim_m", tmp_path / "extra/sim_c")
    with pytest.raises(UserError, match=r"then named 'sim_c'.*a source of this run"):
        engine.train(
            load_tiny_config(
                root_with_copy, tmp_path / "run", {"extra_train": str(tmp_path / "extra")}
            )
        )
