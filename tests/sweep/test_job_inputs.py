"""Changed code or weight files give new jobs and a new method, and prevent a resume."""

import json
import shutil
import sys

import pytest

from mmsafas import engine
from mmsafas.errors import UserError
from mmsafas.sweep.jobs import plan_jobs
from mmsafas.sweep.runs import read_runs
from mmsafas.sweep.worker import train_unless_finished
from tests.plugins import USER_LOSS
from tests.support import TINY, load_tiny_config

ONE_EPOCH = {"train_cfg.max_epochs": 1, "eval_frames": 1}


def plan_job(root, options, config="safas_ocim"):
    return plan_jobs([config], root, root / "unused", [0], ["sim_m"], options)[0]


def edit_module(monkeypatch, directory, name, appended_source):
    """Make a loaded module's file appear edited."""
    __import__(name)
    spec = sys.modules[name].__spec__
    with (edited := shutil.copy(spec.origin, directory / f"{name}.py")).open("a") as file:
        file.write(appended_source)
    monkeypatch.setattr(spec, "origin", str(edited))


def test_plan_jobs_edited_user_module_gives_other_job(root, plugin):
    directory = plan_job(root, USER_LOSS).work_dir
    plugin.write_helper("GAIN = 2", reload=False)
    assert plan_job(root, USER_LOSS).work_dir != directory
    plugin.write_helper("# A comment.\nGAIN = 1")
    assert plan_job(root, USER_LOSS | {"train_dataloader.num_workers": 3}).work_dir == directory


def test_plan_jobs_module_imported_in_function_gives_other_job(root, plugin):
    (package := plugin.directory / "user_package" / "inner").mkdir(parents=True)
    (package / "first.py").write_text("from . import second")
    plugin.write_helper("GAIN = 1\ndef load_module():\n    from user_package.inner import first")
    directories = set()
    for source in ("A = 1", "A = 2"):
        (package / "second.py").write_text(source)
        directories.add(plan_job(root, USER_LOSS).work_dir)
    assert len(directories) == 2 and "user_package" not in sys.modules


@pytest.mark.parametrize(
    ("module", "is_used"),
    [
        ("mmsafas.faces.views", True),
        ("mmsafas.nn.supcon", True),
        ("mmsafas.models.losses.triplet", False),
        ("mmsafas.sweep.runs", False),
        ("mmsafas.inference.inferencer", False),
    ],
)
def test_plan_jobs_edited_mmsafas_module_matters_if_used(
    root, tmp_path, monkeypatch, module, is_used
):
    directory = plan_job(root, {}).work_dir
    edit_module(monkeypatch, tmp_path, module, "EDITED = True\n")
    assert (plan_job(root, {}).work_dir != directory) == is_used


@pytest.mark.parametrize(
    ("key", "config"),
    [
        ("load_from", "safas_ocim"),
        ("model.backbone.init_cfg.checkpoint", "safas_ocim"),
        ("model.losses.distillation.teacher", "safas_fast"),
    ],
)
def test_plan_jobs_replaced_weight_file_gives_other_job(root, tmp_path, key, config):
    directories = []
    for content in (b"first", b"other", b"first"):
        (path := tmp_path / "weights.pth").write_bytes(content)
        directories.append(plan_job(root, {key: str(path)}, config).work_dir)
    assert directories[0] == directories[2] != directories[1]


def test_plan_jobs_edited_teacher_config_gives_other_job(root, tmp_path):
    options = {"model.losses.distillation.teacher": str(teacher := tmp_path / "teacher.py")}
    directories = set()
    for rate in (0.1, 0.2):
        load_tiny_config(root, tmp_path, {"optim_wrapper.optimizer.lr": rate}).dump(teacher)
        directories.add(plan_job(root, options, "safas_fast").work_dir)
    assert len(directories) == 2


def test_worker_code_edited_after_planning_rejects_job(root, tmp_path, plugin):
    job = plan_job(root, TINY | USER_LOSS)
    job.cfg.dump(tmp_path / "job.py")
    plugin.write_helper("GAIN = 2")
    with pytest.raises(UserError, match="user_helper changed after the benchmark started"):
        train_unless_finished(tmp_path / "job.py", False, job.inputs)


def test_train_edited_user_code_rejects_resume_and_is_other_method(root, tmp_path, plugin):
    for seed, source in enumerate(["GAIN = 1", "GAIN = 1  # a comment", "GAIN = 2"]):
        plugin.write_helper(source)
        engine.train(
            load_tiny_config(root, tmp_path / f"runs/{seed}", USER_LOSS | ONE_EPOCH, seed=seed)
        )
    first, second, third = (run.method for run in read_runs(tmp_path / "runs"))
    assert first == second != third
    longer = USER_LOSS | ONE_EPOCH | {"train_cfg.max_epochs": 2}
    with pytest.raises(UserError, match="cannot resume: user_helper changed"):
        engine.train(load_tiny_config(root, tmp_path / "runs/0", longer), resume=True)


def test_train_resume_keeps_initial_weights_and_records_upgrade(
    root, finished, tmp_path, monkeypatch
):
    def train_run(name, epoch_count, resume=False):
        options = ONE_EPOCH | {"train_cfg.max_epochs": epoch_count, "load_from": str(initial)}
        return engine.train(load_tiny_config(root, tmp_path / name, options), resume=resume)[
            "recipe"
        ]

    initial = shutil.copy(finished / "final.pth", tmp_path / "initial.pth")
    uninterrupted = train_run("unbroken", 2)
    train_run("resumed", 1)
    shutil.copytree(tmp_path / "resumed", tmp_path / "upgraded")
    shutil.copy(finished / "epoch_4.pth", initial)
    assert train_run("other weights", 2) != uninterrupted
    assert train_run("resumed", 2, resume=True) == uninterrupted
    edit_module(monkeypatch, tmp_path, "mmsafas.nn.supcon", "EDITED = True\n")
    assert train_run("upgraded", 2, resume=True) != uninterrupted
    assert len(json.loads((tmp_path / "upgraded/metrics.json").read_text())["history"]) == 2
