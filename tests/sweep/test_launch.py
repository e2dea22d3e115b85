import json
import shutil
import subprocess
import sys

import pytest

from mmsafas.sweep.jobs import plan_jobs, record_plan
from mmsafas.sweep.launch import make_worker_environments, run_jobs
from mmsafas.sweep.runs import read_runs
from tests.support import MMSAFAS, REPOSITORY, TINY, kill_when, to_cfg_options

pytestmark = pytest.mark.usefixtures("without_plots")


def test_benchmark_killed_and_restarted_gives_same_table(cli, root, tmp_path):
    def make_command(directory):
        paths = ("--data-root", root, "--work-dir", tmp_path / directory, "--parallel", 2)
        options = to_cfg_options(TINY | {"train_cfg.max_epochs": 4})
        return ["benchmark", "safas_ocim", *paths, "--seeds", 0, *options]

    uninterrupted = cli(*make_command("a")).out
    kill_when([*MMSAFAS, *make_command("b")], lambda: any(tmp_path.glob("b/*/OCM_I/*/epoch_*.pth")))
    finished = {path: path.stat().st_mtime_ns for path in tmp_path.glob("b/*/*/*/metrics.json")}
    assert 0 < len(finished) < 4
    assert cli(*make_command("b")).out.splitlines()[:-1] == uninterrupted.splitlines()[:-1]
    assert "missing" not in uninterrupted and "ICM_O HTER" in uninterrupted
    assert all(path.stat().st_mtime_ns == modified for path, modified in finished.items())
    assert "resumed epoch" in next(tmp_path.glob("b/*/OCM_I/*/output.log")).read_text()


def test_benchmark_failed_job_stops_no_other(cli, root, tmp_path):
    broken = tmp_path / "broken.py"
    broken.write_text(
        f"_base_ = [{str(REPOSITORY / 'configs/safas_ocim.py')!r}]\nsource_splits = ['dev']"
    )
    paths = ("--data-root", root, "--work-dir", tmp_path, "--targets", "sim_c")
    error = cli(
        "benchmark", broken, "safas_ocim", *paths, "--seeds", 0, *to_cfg_options(TINY), fails=True
    )
    assert "1 jobs failed" in error
    rows = (tmp_path / "report/honest.md").read_text().splitlines()
    assert rows[4] == "| broken | 1 | missing (0/1) | missing (0/1) |" and "missing" not in rows[5]


def test_plan_jobs_changed_settings_or_data_give_other_jobs(root, tmp_path):
    def plan_sweep(data, **options):
        jobs = plan_jobs(["safas_ocim"], data, tmp_path, [0], options=options)
        record_plan(tmp_path, jobs)
        return jobs

    moved, first = shutil.copytree(root, tmp_path / "moved"), plan_sweep(root)[0]
    assert (
        plan_sweep(moved)[0].work_dir == first.work_dir != plan_sweep(root, holdout=0.2)[0].work_dir
    )
    first.work_dir.mkdir(parents=True)
    (first.work_dir / "metrics.json").write_text('{"auc": 1}')
    with pytest.raises(ValueError, match="no finished run"):
        read_runs(tmp_path)
    manifest = moved / "sim_o/manifest.csv"
    manifest.write_text(manifest.read_text().replace(",live,", ",spoof,", 1))
    assert plan_sweep(moved)[0].work_dir != first.work_dir
    shutil.rmtree(moved / "sim_o")
    assert [job.protocol.name for job in plan_sweep(moved)][::2] == [
        "sim_i+sim_m_to_sim_c",
        "sim_c+sim_i_to_sim_m",
    ]


def test_worker_environments_two_gpus_get_one_worker_each():
    assert [
        environment["CUDA_VISIBLE_DEVICES"]
        for environment in make_worker_environments(["2", "5"], None)
    ] == ["2", "5"]
    assert len(make_worker_environments([], None)) == 1


@pytest.mark.parametrize("has_hash", [True, False])
def test_read_runs_only_equal_hashes_are_one_method(finished, tmp_path, has_hash):
    for seed, rate in enumerate([0.1, 0.1, 0.5]):
        (directory := tmp_path / f"run{seed}").mkdir()
        metrics = json.loads((finished / "metrics.json").read_text())
        metrics |= {"seed": seed, "recipe": f"r{rate}" if has_hash else None}
        (directory / "metrics.json").write_text(json.dumps(metrics))
        (directory / "safas_ocim.py").write_text(
            f"open({str(tmp_path / 'executed')!r}, 'w')\nholdout = {rate}\n"
            f"randomness = dict(seed={seed})\nwork_dir = {str(directory)!r}"
        )
    first, second, third = (run.method for run in read_runs(tmp_path))
    assert (first == second) == has_hash  # format 1 stored no hash
    assert third not in (first, second) and third.startswith("safas_ocim (")
    assert not (tmp_path / "executed").exists()


def test_run_jobs_killed_worker_is_replaced(root, tmp_path, monkeypatch):
    jobs = plan_jobs(["erm"], root, tmp_path, [0, 1, 2], ["sim_m"])
    script = (  # logs its process ID, and exits without a response at the first job
        "import json, os, sys\n"
        "for line in sys.stdin:\n"
        "    with open(path := json.loads(line)[0], 'w') as log: log.write(str(os.getpid()))\n"
        "    os._exit(1) if 'seed0' in path else print(flush=True)"
    )
    monkeypatch.setattr(
        "mmsafas.sweep.launch.Popen",
        lambda _, **options: subprocess.Popen([sys.executable, "-c", script], **options),
    )
    assert run_jobs(jobs, 1) == jobs
    first, second, third = (job.log_path.read_text() for job in jobs)
    assert first != second == third != ""
