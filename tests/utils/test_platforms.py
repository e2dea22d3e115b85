"""Other platforms, through mocks. The patches of MMEngine are tested in test_compat.py."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from mmengine.config import Config
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from mmsafas.engine import train
from mmsafas.engine.distributed import initialize_process_group, is_first_process, select_launcher
from mmsafas.errors import UserError
from mmsafas.models import FASClassifier
from mmsafas.prepare.layouts import index_samples
from mmsafas.sweep.worker import train_unless_finished
from mmsafas.utils import atomic
from tests.support import (
    REPOSITORY,
    TINY,
    draw_portrait,
    load_tiny_config,
    run,
    to_cfg_options,
    write_image,
)

BATCH_SCRIPT = {
    "SLURM_JOB_ID": "4711",
    "SLURM_NTASKS": "2",
    "SLURM_PROCID": "0",
    "SLURM_LOCALID": "0",
}
SECOND_TASK = BATCH_SCRIPT | {
    "SLURM_STEP_ID": "0",
    "SLURM_STEP_NUM_TASKS": "2",
    "SLURM_STEP_NODELIST": "node[3-4]",
    "SLURM_PROCID": "1",
}
TORCHRUN = {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "4"}
MPIRUN = {f"OMPI_COMM_WORLD_{k}": v for k, v in dict(RANK="1", LOCAL_RANK="1", SIZE="2").items()}


@pytest.fixture
def environment():
    original = os.environ.copy()
    yield os.environ
    os.environ.clear()
    os.environ.update(original)


@pytest.mark.parametrize(
    ("variables", "requested", "launcher", "is_first"),
    [
        ({}, None, "none", True),
        (BATCH_SCRIPT, None, "none", True),
        (SECOND_TASK, None, "slurm", False),
        (SECOND_TASK, "none", "none", True),  # and so takes the work directory's lock
        (SECOND_TASK | TORCHRUN, None, "pytorch", True),
        (SECOND_TASK | TORCHRUN | {"WORLD_SIZE": "1"}, None, "none", True),
        (SECOND_TASK | MPIRUN, None, "mpi", False),
    ],
)
def test_choose_launcher_follows_environment_variables(
    environment, variables, requested, launcher, is_first
):
    environment.update(variables)
    assert select_launcher(Config({"launcher": "none"}), requested) == launcher
    assert is_first_process(launcher) == is_first


def test_choose_launcher_slurm_without_srun_raises(environment):
    environment.update(BATCH_SCRIPT)
    with pytest.raises(UserError, match="must be started by srun"):
        select_launcher(Config(), "slurm")


def test_join_processes_slurm_without_nccl_uses_first_node_and_gloo(
    environment, mock_cuda, monkeypatch, tmp_path
):
    monkeypatch.setattr(torch.distributed, "is_nccl_available", lambda: False)
    environment.update(SECOND_TASK, PATH=str(tmp_path))
    cfg = Config({"launcher": "slurm"})
    with pytest.raises(UserError, match="set MASTER_ADDR"):
        initialize_process_group(cfg)
    script = '#!/bin/sh\n[ "$*" = "show hostnames node[3-4]" ] && echo node3 && echo node4'
    (tmp_path / "scontrol").write_text(script)
    (tmp_path / "scontrol").chmod(0o755)
    initialize_process_group(cfg)
    names = ("MASTER_ADDR", "MASTER_PORT", "RANK", "WORLD_SIZE")
    assert [environment[name] for name in names] == ["node3", "24711", "1", "2"]
    assert cfg.env_cfg.dist_cfg.backend == "gloo"


def test_sweep_job_under_srun_trains_in_one_process(environment, root, tmp_path):
    environment.update(SECOND_TASK, PATH="")
    load_tiny_config(root, tmp_path, {"train_cfg.max_epochs": 1}).dump(tmp_path / "job.py")
    train_unless_finished(tmp_path / "job.py", amp=False)
    assert (tmp_path / "final.pth").exists()


@pytest.mark.parametrize("flag", ["--local-rank=0", "--local_rank=0"])
@pytest.mark.parametrize(
    ("device", "error"), [("mps", "mps is not available"), ("tpu", "is cpu, cuda or mps")]
)
def test_cli_local_rank_with_invalid_device_names_device(
    cli, root, finished, tmp_path, monkeypatch, flag, device, error
):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    options = ("--data-root", root, "--work-dir", tmp_path, "--device", device)
    assert error in cli("train", flag, "safas_ocim", *options, *to_cfg_options(TINY), fails=True)
    assert error in cli("test", flag, finished / "final.pth", *options, fails=True)


@pytest.mark.parametrize(("sync_bn", "device"), [(True, "cuda"), (False, "cuda"), (True, "cpu")])
def test_classifier_sync_bn_applies_only_on_cuda(monkeypatch, sync_bn, device):
    monkeypatch.setattr("mmsafas.models.classifier.get_world_size", lambda: 2)
    monkeypatch.setattr("mmengine.device.utils.DEVICE", device)
    backbone = dict(type="mmsafas.TimmEncoder", model_name="test_resnet", pretrained=False)
    model = FASClassifier(backbone, dict(type="mmsafas.MultiHyperplaneHead"), sync_bn=sync_bn)
    is_synchronized = any(isinstance(part, torch.nn.SyncBatchNorm) for part in model.modules())
    assert is_synchronized == (sync_bn and device == "cuda")


class NoFloat64(TorchDispatchMode):
    """Rejects operators that mix float32 and float64, as a Mac's GPU does."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **kwargs or {})
        dtypes = {getattr(leaf, "dtype", None) for leaf in tree_leaves((args, result))}
        if {torch.float32, torch.float64} <= dtypes:
            raise TypeError(f"{operator} needs float64")
        return result


def test_train_device_without_float64_succeeds(root, tmp_path):
    options = {"train_cfg.max_epochs": 1, "default_hooks.pgirm.start_epoch": 0}
    with NoFloat64():
        assert 0 <= train(load_tiny_config(root, tmp_path, options))["auc"] <= 1
        with pytest.raises(TypeError):
            torch.ones(1).double()


def test_worker_exits_with_parent_despite_constant_getppid():
    script = (
        "import os, sys, time; from mmsafas.utils.processes import exit_with_parent\n"
        "os.getppid = lambda: 1; exit_with_parent(int(sys.argv[1])); time.sleep(0.2)\n"
        "print('alive', flush=True); time.sleep(100)"
    )
    python = [sys.executable, "-c"]
    with subprocess.Popen([*python, "input()"], stdin=subprocess.PIPE) as parent:
        worker = subprocess.Popen([*python, script, str(parent.pid)], stdout=subprocess.PIPE)
        with worker:
            assert worker.stdout.readline() == b"alive\n"
            parent.kill()
            assert worker.wait(60) == 1


def test_create_directory_on_windows_replaces_empty_directory(tmp_path, monkeypatch):
    def replace(source, target):
        if target.is_dir():
            raise PermissionError("Access is denied")
        source.rename(target)

    monkeypatch.setattr(Path, "replace", replace)
    (output_directory := tmp_path / "out").mkdir()
    with atomic.create_directory(output_directory) as staging_directory:
        (staging_directory / "file").touch()
    assert (output_directory / "file").exists()


def test_index_samples_only_option_reads_one_subdirectory(tmp_path):
    for name in ("live/a.jpg", "spoof/b.jpg", "c.jpg"):
        write_image(tmp_path / name, draw_portrait(side=32))
    assert [sample.path for sample in index_samples("folder", tmp_path, only="live")[1]] == [
        "live/a.jpg"
    ]


def test_sources_use_no_linux_only_interface():
    nonportable = re.compile(
        r"(import|from) (fcntl|resource|pwd|grp|termios)\b|signal\.SIG(?!INT|TERM)|[\"']/proc/"
        r"|os\.(fork|sched_\w+|getuid|killpg|setsid|nice|posix_\w+|O_NONBLOCK)\b"
        r"|symlink_to|os\.symlink"  # Windows allows them only with a privilege
    )
    sources = list(REPOSITORY.glob("mmsafas/**/*.py"))
    assert sources and not [path for path in sources if nonportable.search(path.read_text("utf-8"))]


@pytest.mark.parametrize(
    ("user_variables", "expected"),
    [({}, "1000"), ({"GOMP_SPINCOUNT": "7"}, "7"), ({"OMP_WAIT_POLICY": "PASSIVE"}, "0")],
)
def test_import_sets_openmp_spin_count_unless_user_sets_it(user_variables, expected):
    if not (runtime := next(Path(torch.__file__).parent.glob("lib/libgomp*"), None)):
        pytest.skip("this torch has another OpenMP runtime")
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("GOMP_", "OMP_"))}
    script = f"import mmsafas.cli, ctypes, os; os.dup2(1, 2); ctypes.CDLL({str(runtime)!r})"
    settings = inherited | user_variables | {"OMP_DISPLAY_ENV": "verbose"}
    assert f"GOMP_SPINCOUNT = '{expected}'" in run(sys.executable, "-c", script, env=settings)
