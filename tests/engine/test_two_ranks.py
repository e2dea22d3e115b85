import json
import os
import shutil
import socket
import sys

import pytest
import torch

from tests.engine.two_ranks import CASES, record_all
from tests.support import REPOSITORY, TINY, run, to_cfg_options


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


def test_two_ranks_match_one_process_on_joined_batch(root, tmp_path):
    odd_root = shutil.copytree(root, tmp_path / "root")  # 23 target videos: one rank gets padding
    manifest = odd_root / "sim_m/manifest.csv"
    manifest.write_text("\n".join(manifest.read_text().splitlines()[:-1]))
    torchrun = (
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={find_free_port()}",
    )
    record_all(odd_root, tmp_path / "one")
    script = ("-m", "tests.engine.two_ranks", odd_root, tmp_path / "two")
    run(sys.executable, *torchrun, *script, cwd=REPOSITORY)
    for config in CASES:
        single, first, second = (
            torch.load(tmp_path / f"{name}/{config}_{rank}.pth")
            for name, rank in (("one", 0), ("two", 0), ("two", 1))
        )
        torch.testing.assert_close(first, second, rtol=0, atol=0)
        torch.testing.assert_close(first, single, rtol=0, atol=1e-6)
        one, two = (
            json.loads((tmp_path / name / config / "metrics.json").read_text())
            for name in ("one", "two")
        )
        assert two["num_live"] + two["num_attacks"] == 23
        assert [two[key] for key in ("epoch", "auc", "hter")] == [
            one[key] for key in ("epoch", "auc", "hter")
        ]
    # Without sync_bn, each rank uses its own batch statistics, yet all end with one model.
    single, first, second = (
        torch.load(tmp_path / f"{name}/local_bn/safas_ocim_{rank}.pth")
        for name, rank in (("one", 0), ("two", 0), ("two", 1))
    )
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    assert not torch.allclose(first["gradients"][0], single["gradients"][0], atol=1e-4)


#: Starts two tasks as Slurm would.
SRUN = """#!/bin/bash
while [[ $1 == --* ]]; do shift; done
export SLURM_NTASKS=2 SLURM_STEP_NUM_TASKS=2
SLURM_PROCID=1 SLURM_LOCALID=1 "$@" &
SLURM_PROCID=0 SLURM_LOCALID=0 "$@" && wait $!
"""


@pytest.mark.parametrize("script", ["dist_train.sh", "slurm_train.sh"])
def test_launch_script_two_processes_train_one_run(root, tmp_path, script):
    (tmp_path / "srun").write_text(SRUN)
    (tmp_path / "srun").chmod(0o755)
    settings = {
        "PYTHON": sys.executable,
        "PORT": find_free_port(),
        "MASTER_ADDR": "127.0.0.1",
        "OMP_NUM_THREADS": "1",
    }
    environment = os.environ | settings | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    arguments = (
        ("safas_ocim", 2, "--work-dir")
        if script == "dist_train.sh"
        else ("cpu", "job", "safas_ocim")
    )
    options = ("--data-root", root, "--amp", "--auto-scale-lr", *to_cfg_options(TINY))
    output = run(
        REPOSITORY / "tools" / script, *arguments, tmp_path / "run", *options, env=environment
    )
    assert output.count("Unseen domain") == 1
    assert "Processes: 2" in "".join(path.read_text() for path in tmp_path.glob("run/*/*.log"))
    optimizer = torch.load(tmp_path / "run/epoch_2.pth")["optimizer"]["param_groups"][0]
    batch_size = TINY["train_dataloader.batch_size"]  # of both processes together
    assert optimizer["lr"] == pytest.approx(5e-3 * batch_size / 96)
