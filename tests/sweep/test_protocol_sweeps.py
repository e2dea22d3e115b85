"""Sweeps over protocols and grids, through the command line."""

import csv
import json
from copy import replace

import pytest

from mmsafas.config.protocols import list_shipped_protocols
from mmsafas.engine import train
from mmsafas.prepare.synth import synthesize_corpus
from mmsafas.sweep.grid import select_runs
from mmsafas.sweep.jobs import plan_jobs, record_plan
from mmsafas.sweep.runs import Run, read_runs
from tests.support import TINY, load_tiny_config, to_cfg_options

SHORT_RUN = to_cfg_options(TINY | {"train_cfg.max_epochs": 1, "eval_frames": 1})
USER_PROTOCOL = """[two_cameras]
train = { domain = "sim_o" }
dev = { domain = "sim_i" }
test = { domain = ["sim_c", "sim_m"] }
"""


@pytest.fixture(autouse=True)
def limit_cores(monkeypatch):
    """Use one thread, since more only slow down such small jobs."""
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")


@pytest.fixture
def protocol_file(tmp_path):
    (path := tmp_path / "mine.toml").write_text(USER_PROTOCOL)
    return path


@pytest.mark.usefixtures("without_plots")
def test_benchmark_shipped_protocols_train_and_report(cli, tmp_path):
    """Validate all protocols against the data, and train the first of each file."""
    root, runs = tmp_path / "data", tmp_path / "runs"
    synthesize_corpus(root, subjects=4, takes=1, frames=1, workers=1, like_public=True)
    suites = list(dict.fromkeys(definition.suite for definition in list_shipped_protocols()))
    jobs = plan_jobs(["safas_ocim"], root, runs, [0], protocols=suites)
    first = {job.protocol.suite: job.protocol.name for job in reversed(jobs)}
    assert len(first) == len(suites)
    paths = ("--data-root", root, "--work-dir", runs, "--seeds", 0)
    output = cli("benchmark", "safas_ocim", "--protocols", *first.values(), *paths, *SHORT_RUN).out
    assert "missing" not in output and all(f"## {suite}\n" in output for suite in suites)
    assert "C_IMO: sim_m HTER" in output and "oulu_4-1 ACER" in output

    (run,) = (run for run in read_runs(runs) if run.protocol == "oulu_4-1")
    assert (run.metrics["num_live"], run.metrics["val"]["num_live"]) == (1, 10)
    assert list(run.metrics["apcer_by_type"]) == ["print", "replay"]
    test_arguments = (run.work_dir / "final.pth", "--data-root", root)
    assert "on the unseen part of sim_o" in cli("test", *test_arguments).out
    test_metrics = json.loads(next(run.work_dir.glob("test_oulu_4-1*/metrics.json")).read_text())
    assert (test_metrics["auc"], test_metrics["num_attacks"]) == (run.metrics["auc"], 2)
    for seen_options in (("--target", "sim_o"), ("--protocol", "oulu_4-2")):
        assert "must stay unseen" in cli("test", *test_arguments, *seen_options, fails=True)


def test_benchmark_user_protocol_with_grid_reports_best_setting(
    cli, root, tmp_path, protocol_file, page
):
    paths = (
        "--data-root",
        root,
        "--work-dir",
        tmp_path,
        "--seeds",
        0,
        "--protocols",
        protocol_file,
    )
    cli(
        "benchmark", "safas_ocim", *paths, "--grid", "optim_wrapper.optimizer.lr=0,0.05", *SHORT_RUN
    )
    runs = read_runs(tmp_path)
    best = min(runs, key=lambda run: (run.metrics["val"]["eer"], -run.metrics["val"]["auc"]))
    assert runs[0].metrics["threshold"] != runs[1].metrics["threshold"]
    assert best.metrics["val"]["num_live"] == 12  # all of sim_i
    with (tmp_path / "report/honest.csv").open() as file:
        hter = {
            r["protocol"]: float(r["mean"]) for r in csv.DictReader(file) if r["metric"] == "hter"
        }
    expected = {f"two_cameras: {d}": 100 * m["hter"] for d, m in best.metrics["by_target"].items()}
    assert hter == pytest.approx(expected | {"mean": sum(expected.values()) / 2})
    page.goto((tmp_path / "report/index.html").as_uri())
    assert best.setting in page.locator("#settings tbody tr").inner_text()


def test_train_several_targets_match_single_target_metrics(root, tmp_path):
    (path := tmp_path / "p.toml").write_text(
        '[p]\ntrain = { domain = "sim_o" }\ntest = { domain = ["sim_c", "sim_m"] }'
    )
    combined = train(load_tiny_config(root, tmp_path / "both", protocol=path))["by_target"]["sim_m"]
    separate = train(load_tiny_config(root, tmp_path / "alone", sources=["sim_o"], target="sim_m"))
    assert (
        combined["rules"] == separate["rules"]
        and combined["false_accepts"] == separate["false_accepts"]
    )


def test_plan_jobs_leave_sources_out_loop_accepts_grid(root, tmp_path):
    grid = {"optim_wrapper.optimizer.lr": [0.01, 0.02]}
    jobs = plan_jobs(["safas_accurate"], root, tmp_path, [0], ["sim_m"], grid=grid)
    assert [job.cfg.optim_wrapper.optimizer.lr for job in jobs] == [0.01, 0.02]


def test_select_runs_ignores_target_metrics():
    def make_run(setting, val_eer, hter):
        metrics = {"val": {"eer": val_eer, "auc": 0.9}, "hter": hter}
        return Run("m", "p", 0, None, metrics, setting=setting)

    runs = [make_run("a", 0.2, 0.0), make_run("b", 0.1, 0.5), make_run("c", 0.1, 0.1)]
    assert select_runs(runs) == [(runs[1], 1)]
    assert not select_runs([replace(runs[0], metrics={}), *runs[1:]])[0].run.metrics


def test_plan_jobs_edited_protocol_gives_other_job(root, tmp_path, protocol_file):
    def plan_work_dir():
        (job,) = jobs = plan_jobs(
            ["safas_ocim"], root, tmp_path, [0], protocols=[str(protocol_file)]
        )
        record_plan(tmp_path, jobs)
        return job.work_dir

    previous = plan_work_dir()
    protocol_file.write_text(USER_PROTOCOL.replace('"sim_o" }', '"sim_o", attack_type = "print" }'))
    assert plan_work_dir() != previous
    assert len(json.loads((tmp_path / "benchmark.json").read_text())["safas_ocim"]["runs"]) == 1


def test_benchmark_invalid_arguments_fail_before_training(cli, root, tmp_path, protocol_file):
    protocol_file.write_text(
        USER_PROTOCOL + '[leaky]\ntrain = { domain = "sim_o" }\ntest = { domain = "sim_o" }'
    )
    paths = ("--data-root", root, "--work-dir", tmp_path / "runs")
    for arguments, reason in {
        ("--protocols", protocol_file): "protocol 'leaky': the clip sim_o/",
        ("--protocols", "oulu_9"): "unknown protocol 'oulu_9'",
        ("--protocols", "siw_mv2"): "protocol 'siw_mv2': the data root has no domain",
        ("--grid", "holdout=0.1,0.2"): "cannot vary holdout",
        ("--grid", "optim_wraper.lr=1,2"): "did you mean optim_wrapper",
        ("--grid", "eval_frames"): "KEY=A,B",
        ("--grid", "eval_frames=1,2", "--cfg-options", "holdout=0"): "has holdout=0",
    }.items():
        assert reason in cli("benchmark", "safas_ocim", *paths, *arguments, fails=True)
    assert not (tmp_path / "runs").exists()
