"""Starts distributed training: NCCL on GPUs through MMEngine, and gloo on CPUs."""

import os
import subprocess
from typing import NamedTuple

from mmengine.config import Config
from torch import distributed

from mmsafas.errors import UserError
from mmsafas.utils.devices import choose_device


class _Launcher(NamedTuple):
    """A program that starts processes, and its environment variables for rank and world size."""

    program: str
    rank: str
    local_rank: str
    size: str


#: The innermost first, since srun may start mpirun, and either may start torchrun.
_LAUNCHERS = {
    "pytorch": _Launcher("torchrun", "RANK", "LOCAL_RANK", "WORLD_SIZE"),
    "mpi": _Launcher(
        "mpirun", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_SIZE"
    ),
    # Not SLURM_NTASKS, which a batch script has too although it is one process.
    "slurm": _Launcher("srun", "SLURM_PROCID", "SLURM_LOCALID", "SLURM_STEP_NUM_TASKS"),
}


def select_launcher(cfg: Config, requested: str | None) -> str:
    """Return the ``requested`` launcher, the config's, or the one that started this process.

    ``none`` in a config is ignored, since MMEngine and its tools write it by default.
    """
    name = requested or cfg.get("launcher", "none")
    if name == "none":
        return requested or _detect_launcher()
    if name not in _LAUNCHERS:
        raise UserError(f"launcher must be one of none, {', '.join(_LAUNCHERS)}, got {name!r}")
    if not _is_started_by(_LAUNCHERS[name]):
        raise UserError(f"the launcher {name} must be started by {_LAUNCHERS[name].program}")
    return name


def _is_started_by(launcher: _Launcher) -> bool:
    return {launcher.rank, launcher.local_rank, launcher.size} <= os.environ.keys()


def _detect_launcher() -> str:
    for name, launcher in _LAUNCHERS.items():
        if _is_started_by(launcher):
            return name if int(os.environ[launcher.size]) > 1 else "none"
    return "none"


def is_first_process(launcher: str) -> bool:
    """Return whether ``launcher`` gave this process rank 0. No process group is needed."""
    return launcher == "none" or os.environ[_LAUNCHERS[launcher].rank] == "0"


def initialize_process_group(cfg: Config) -> None:
    """Do the set-up for ``cfg.launcher`` that MMEngine's own start-up omits."""
    if cfg.launcher == "none":
        return
    if cfg.get("sync_bn") is False:
        raise UserError("to give each process its own batch statistics, set model.sync_bn=False")
    device, launcher = choose_device(cfg.get("device")), _LAUNCHERS[cfg.launcher]
    if device == "mps":
        raise UserError("several processes cannot train together on mps; use cpu")
    os.environ["RANK"] = os.environ[launcher.rank]
    os.environ["LOCAL_RANK"] = os.environ[launcher.local_rank]
    os.environ["WORLD_SIZE"] = os.environ[launcher.size]
    if cfg.launcher == "slurm":
        _set_slurm_address()
    if missing := {"MASTER_ADDR", "MASTER_PORT"} - os.environ.keys():
        raise UserError(f"set {min(missing)}, so that the processes can find each other")
    if device == "cpu":
        _initialize_gloo(cfg)
    elif not distributed.is_nccl_available():  # as on Windows
        cfg.merge_from_dict({"env_cfg.dist_cfg.backend": "gloo"})


def _set_slurm_address() -> None:
    """Default to the first node, at a port specific to this step, since jobs may share a node."""
    if "MASTER_PORT" not in os.environ:
        job, step = int(os.environ["SLURM_JOB_ID"]), int(os.environ["SLURM_STEP_ID"])
        os.environ["MASTER_PORT"] = str(20_000 + (job + 1009 * step) % 10_000)
    if "MASTER_ADDR" not in os.environ:
        command = ["scontrol", "show", "hostnames", os.environ["SLURM_STEP_NODELIST"]]
        try:
            os.environ["MASTER_ADDR"] = subprocess.check_output(command, text=True).split()[0]
        except OSError, subprocess.CalledProcessError:  # a container may lack it
            raise UserError("scontrol cannot name the first node; set MASTER_ADDR to it") from None


def _initialize_gloo(cfg: Config) -> None:
    """Replace MMEngine's start-up and its default model wrapper, which both require a GPU."""
    if not distributed.is_initialized():
        distributed.init_process_group("gloo")
    wrapper = {"type": "MMDistributedDataParallel", "device_ids": None, "broadcast_buffers": False}
    wrapper["find_unused_parameters"] = cfg.get("find_unused_parameters", False)
    cfg.model_wrapper_cfg = wrapper | (cfg.get("model_wrapper_cfg") or {})
