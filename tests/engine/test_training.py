import csv
import json
import re
import shutil
from functools import partial

import numpy as np
import pytest
import torch
from mmengine.config import Config
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmsafas import engine
from mmsafas.errors import UserError
from mmsafas.formats.score_files import read_scores
from mmsafas.inference.backends.network import load_network
from tests.support import (
    PROJECTING,
    REPOSITORY,
    TINY,
    assert_same_weights,
    build_upstream_runner,
    load_tiny_config,
    to_cfg_options,
)

ARGUMENTS = to_cfg_options(TINY)


def read_metrics(work_dir):
    return json.loads((work_dir / "metrics.json").read_text())


def test_train_writes_safe_checkpoint_and_metrics(finished):
    metadata = torch.load(finished / "final.pth", weights_only=True)["mmsafas"]
    metrics = read_metrics(finished)
    assert metadata["crop_rule"]["detector"] == "mtcnn"
    assert metadata["threshold"] == metrics["threshold"] == metrics["val"]["threshold"]
    assert (metrics["protocol"], metrics["target"], metrics["simulated"]) == (
        "OCI_M",
        "sim_m",
        True,
    )
    assert metrics["hter"] == metrics["rules"]["source-val"]["hter"]
    assert metrics["rules"]["source-val"]["epochs"] == [metrics["epoch"]]
    assert [step["epoch"] for step in metrics["history"]] == [1, 2, 3, 4]


def test_test_command_reproduces_training_metrics(cli, root, finished, tmp_path):
    checkpoint = shutil.copy(finished / "final.pth", tmp_path)
    assert "AUC" in cli("test", "safas_ocim", checkpoint, "--data-root", root, *ARGUMENTS).out
    tested, trained = read_metrics(tmp_path / "test_sim_m"), read_metrics(finished)
    assert all(tested[key] == trained[key] for key in ("auc", "hter", "threshold"))
    assert len(read_scores(tmp_path / "test_sim_m" / "scores.csv")) == 24


def test_runner_from_cfg_trains_resumes_and_tests(root, finished, tmp_path):
    cfg = Config.fromfile(REPOSITORY / "configs" / "safas_ocim.py")
    assert "custom_imports" not in cfg
    cfg.merge_from_dict(TINY | PROJECTING | {"data_root": str(root), "work_dir": str(tmp_path)})
    cfg.train_cfg.max_epochs = 2
    Runner.from_cfg(cfg).train()
    cfg.train_cfg.max_epochs, cfg.resume = 4, True
    Runner.from_cfg(cfg).train()
    assert_same_weights(tmp_path / "epoch_4.pth", finished / "epoch_4.pth")
    cfg.resume, cfg.load_from = False, str(tmp_path / "final.pth")
    assert Runner.from_cfg(cfg).test()["auc"] == read_metrics(finished)["auc"]
    assert read_metrics(tmp_path) == read_metrics(finished)


def test_train_shuffled_target_labels_change_no_selection(root, finished, tmp_path):
    copy = shutil.copytree(root, tmp_path / "root")
    header, *rows = (
        line.split(",") for line in (copy / "sim_m/manifest.csv").read_text().splitlines()
    )
    labels = np.random.default_rng(0).permutation([row[1] for row in rows])
    shuffled = [header, *([r[0], label, *r[2:]] for r, label in zip(rows, labels, strict=True))]
    (copy / "sim_m/manifest.csv").write_text("\n".join(map(",".join, shuffled)))
    result, expected = (
        engine.train(load_tiny_config(copy, tmp_path / "run", PROJECTING)),
        read_metrics(finished),
    )
    assert result["auc"] != expected["auc"]
    assert (result["epoch"], result["threshold"]) == (expected["epoch"], expected["threshold"])
    assert_same_weights(tmp_path / "run/final.pth", finished / "final.pth")


@pytest.mark.parametrize("count", [1, 2, 5])
def test_train_without_target_has_one_hyperplane_per_source(root, tmp_path, count):
    copy = shutil.copytree(root, tmp_path / "root")
    shutil.copytree(copy / "sim_o", copy / "fifth")
    sources = ["sim_c", "sim_i", "sim_m", "sim_o", "fifth"][:count]
    result = engine.train(load_tiny_config(copy, tmp_path / "run", PROJECTING, sources=sources))
    checkpoint = torch.load(tmp_path / "run/final.pth")
    assert len(checkpoint["state_dict"]["head.planes"]) == count
    assert "auc" not in result and result["threshold"] == result["val"]["threshold"]


def test_protocol_from_file_or_option_selects_sources_and_schedule(root, tmp_path):
    child = tmp_path / "child.py"
    child.write_text(
        f"_base_ = [{str(REPOSITORY / 'configs/safas_ocim.py')!r}]\nprotocol = 'ICM_O'"
    )
    for cfg in (
        load_tiny_config(root, tmp_path, config=child),
        load_tiny_config(root, tmp_path, {"protocol": "icm_o"}),
    ):
        cfg.train_cfg.max_epochs = Config.fromfile(child).train_cfg.max_epochs
        runner = Runner.from_cfg(cfg)
        assert runner.train_dataloader.dataset.sources == ["sim_i", "sim_c", "sim_m"]
        assert (runner.max_epochs, runner.param_schedulers[0]["milestones"]) == (300, [120, 240])


@pytest.mark.parametrize("config", ["safas_released", "safas_paper"])
def test_reproduction_config_has_no_holdout(root, tmp_path, config):
    options = {"default_hooks.pgirm.start_epoch": 0, "test_dataloader.batch_size": 47}
    result = engine.train(load_tiny_config(root, tmp_path, options, config))
    assert (result["rule"], result["threshold"], result["val"]) == ("last-epoch", 0.5, None)
    assert set(result["rules"]) == {"last-10", "oracle"}
    tested = engine.test(load_tiny_config(root, tmp_path, options, config), tmp_path / "final.pth")
    assert tested["auc"] == result["auc"]  # the last batch held one frame


def test_total_loss_excludes_diagnostics(root, tmp_path):
    class SumCheckHook(Hook):
        def after_train_iter(self, runner, batch_idx, data_batch=None, outputs=None):
            assert outputs["loss"] == outputs["loss_cls"] + outputs["loss_contrast"]

    runner = build_upstream_runner(root, tmp_path)
    runner.register_hook(SumCheckHook())
    runner.train()
    assert len(runner.message_hub.get_scalar("train/plane_cosine").data[0]) == runner.iter


def rewrite_manifest(domain, edit_row):
    """Apply ``edit_row``, which modifies a row in place, to each row of the manifest."""
    with (domain / "manifest.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    for row in rows:
        edit_row(row)
    with (domain / "manifest.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


def test_summary_without_subject_names_does_not_claim_subject_holdout(
    cli, root, finished, tmp_path
):
    assert "subjects held out" in read_metrics(finished)["threshold_source"]
    copy = shutil.copytree(root, tmp_path / "root")
    rewrite_manifest(copy / "sim_c", lambda row: row.update(subject=""))
    output = cli("train", "safas_ocim", "--data-root", copy, "--work-dir", tmp_path, *ARGUMENTS)
    assert "clips held out of the sources, whose people may be in training too" in output.out
    assert "subjects held out" not in output.out + (tmp_path / "metrics.json").read_text()


def test_test_command_reports_failures_by_type_and_warns_of_reversed_labels(
    cli, root, finished, tmp_path
):
    copy, to_fail = tmp_path / "root" / "sim_m", ["", "print", "print", "replay"]
    shutil.copytree(root / "sim_m", copy)

    def remove_face(row):
        if row["attack_type"] in to_fail:
            to_fail.remove(row["attack_type"])
            row.update(frames="", surroundings="", failure="no face found")

    def run_test():
        output = cli(
            "test", finished / "final.pth", "--data-root", copy.parent, "--work-dir", tmp_path
        )
        return output, read_metrics(tmp_path)

    rewrite_manifest(copy, remove_face)
    output, result = run_test()
    counted = (result["false_rejects"] + 1) / (result["num_live"] + 1)
    assert "1 live, 3 attacks (print 2, replay 1)" in output.out
    assert f"{counted:.2%} with the failed live samples counted" in output.out
    other = {"live": "spoof", "spoof": "live"}
    rewrite_manifest(copy, lambda row: row.update(label=other[row["label"]], attack_type=""))
    swapped, _ = run_test()
    warned = ["AUC is under 0.5" in command_output.err for command_output in (output, swapped)]
    assert warned == [result["auc"] < 0.5, result["auc"] > 0.5] and any(warned)


def test_tf32_is_used_in_training_but_not_in_scoring(root, tmp_path, request):
    backends, seen = (torch.backends.cuda.matmul, torch.backends.cudnn.conv), set()
    for backend in backends:
        request.addfinalizer(partial(setattr, backend, "fp32_precision", backend.fp32_precision))
        backend.fp32_precision = "tf32"

    def record_precision(backbone, *_):
        seen.update((backbone.training, backend.fp32_precision) for backend in backends)

    runner = build_upstream_runner(root, tmp_path)
    runner.model.backbone.register_forward_hook(record_precision)
    runner.train()
    assert seen == {(True, "tf32"), (False, "ieee")}
    seen.clear()
    network = load_network(tmp_path / "final.pth")  # what inference and the export check run
    network.model.backbone.register_forward_hook(record_precision)
    network.compute_logits([np.zeros((1, 32, 32, 3), np.uint8)])
    assert seen == {(False, "ieee")}


def test_train_loop_passes_loss_scaler_to_model(root, tmp_path):
    runner = build_upstream_runner(root, tmp_path, {"train_cfg.max_epochs": 1})
    runner.optim_wrapper = runner.build_optim_wrapper(runner.optim_wrapper)
    runner.optim_wrapper.loss_scaler = scaler = torch.amp.GradScaler("cpu")
    assert runner.train().loss_scaler is scaler


def test_stop_when_converged_hook_stops_run_and_resume(root, tmp_path):
    hook = dict(type="mmsafas.StopWhenConvergedHook", below=10.0, epochs=3)
    cfg = load_tiny_config(root, tmp_path, {"custom_hooks": [hook], "train_cfg.max_epochs": 50})
    assert len(engine.train(cfg)["history"]) == 3
    assert len(engine.train(cfg, resume=True)["history"]) == 3


def test_tensorboard_backend_receives_diagnostics(root, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    engine.train(
        load_tiny_config(
            root, tmp_path, {"visualizer.vis_backends": [dict(type="TensorboardVisBackend")]}
        )
    )
    events = EventAccumulator(str(next(tmp_path.glob("*/vis_data")))).Reload()
    assert {"target_s_sep", "target_s_align", "plane_cosine", "target_auc"} <= set(
        events.Tags()["scalars"]
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--data-root", "nowhere"], "`mmsafas prepare`, or a simulated one with `mmsafas synth`"),
        (["--protocol", "OCI_X"], "unknown protocol 'OCI_X'"),
        (["--sources", "sim_o", "webcam"], "no domain 'webcam', only sim_c, sim_i"),
        (["--sources", "sim_o", "sim_c", "--target", "sim_o"], "both a source and the target"),
        (["--sources", "sim_o", "sim_o"], "named twice"),
        (["--protocol", "OCI_M", "--target", "sim_o"], "not both"),
        (["--resume"], "no checkpoint to resume from"),
        (["--cfg-options", "protocl=OMI_C"], "no setting 'protocl'; did you mean protocol?"),
        (["--cfg-options", "model.head.planes=3"], "unexpected keyword argument 'planes'"),
        (["--cfg-options", "train_dataloader.dataset.data_root=x"], "at the top of the config"),
        (["--cfg-options", "source_splits=[dev]"], "no live samples in the splits ['dev']"),
        (["--cfg-options", "optim_wrapper.optimizer.type=Sgd"], "no optimizer 'Sgd'"),
    ],
)
def test_train_invalid_arguments_print_one_line(cli, root, tmp_path, arguments, message):
    common = ("train", "safas_ocim", "--data-root", root, "--work-dir", tmp_path, *ARGUMENTS)
    assert message in cli(*common, *arguments, fails=True)
    assert not list(tmp_path.glob("*.pth"))


@pytest.mark.parametrize("fault", ["one class", "missing crop", "broken crop"])
def test_train_invalid_data_error_names_file_or_domain(cli, root, tmp_path, fault):
    domain = shutil.copytree(root, tmp_path / "root") / "sim_c"
    crops = sorted(domain.glob("crops/*"))[:3]
    expected = crops[0].name[:-6]
    if fault == "one class":
        manifest = domain / "manifest.csv"
        manifest.write_text(manifest.read_text().replace(",spoof,", ",live,"))
        expected = "'sim_c' has no attacks"
    for crop in crops if fault != "one class" else ():
        crop.unlink() if fault == "missing crop" else crop.write_bytes(crop.read_bytes()[:900])
    paths = ("--data-root", domain.parent, "--work-dir", tmp_path / "run")
    workers = ("train_dataloader.num_workers=1", "val_dataloader.num_workers=1")
    assert expected in cli("train", "safas_ocim", *paths, *ARGUMENTS, *workers, fails=True)


def test_mismatched_checkpoint_raises(cli, root, finished, tmp_path):
    paths = ("--data-root", root, "--work-dir", tmp_path)
    wider = to_cfg_options(TINY | {"model.backbone.model_name": "resnet10t"})
    final = finished / "final.pth"
    assert "keys do not fit" in cli("test", "safas_ocim", final, *paths, *wider, fails=True)
    for setting in ({"model.input_size": 64}, {"model.head.normalise_features": True}):
        other = to_cfg_options(TINY | setting)
        assert "was trained with model." in cli(
            "test", "safas_ocim", final, *paths, *other, fails=True
        )
    seen = cli("test", "safas_ocim", final, *paths, "--target", "sim_o", *ARGUMENTS, fails=True)
    assert "a source of this checkpoint" in seen
    torch.save({"state_dict": {"other": torch.zeros(1)}}, tmp_path / "other.pth")
    with pytest.raises(UserError, match="keys do not fit"):
        build_upstream_runner(root, tmp_path, {"load_from": str(tmp_path / "other.pth")}).test()
    with pytest.raises(UserError, match="nothing to test"):
        build_upstream_runner(root, tmp_path).test()
    with pytest.raises(UserError, match="no checkpoint to resume"):
        build_upstream_runner(root, tmp_path, {"resume": True}).train()


def test_log_names_target_metrics_as_target(finished):
    log = next(finished.glob("*/*.log")).read_text()
    names = set(re.findall(r"(\w+): ", next(re.finditer(r"Epoch\(val\).*auc.*", log))[0]))
    assert {"val_auc", "target_auc", "target_hter"} <= names and not {"auc", "hter"} & names
