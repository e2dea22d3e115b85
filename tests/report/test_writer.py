"""The runs that a report compares, and the files that it writes."""

import csv
import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure

from mmsafas import engine
from mmsafas.formats.manifest import compute_data_fingerprint
from mmsafas.report import write_report
from mmsafas.report.plots import draw_history
from mmsafas.sweep.runs import read_runs
from tests.support import PROJECTING, load_tiny_config

pytestmark = pytest.mark.usefixtures("without_plots")


def read_ranking(directory):
    with (directory / "ranking.csv").open() as file:
        return {row["method"]: row for row in csv.DictReader(file) if row["metric"] == "hter"}


def read_tree(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_ranking_lead_within_chance_marks_no_winner(write_run, tmp_path):
    write_run(tmp_path, "one", [0])
    write_run(tmp_path, "two")
    write_report(tmp_path)
    two, one = read_ranking(tmp_path / "report").values()
    assert (two["method"], two["remark"]) == ("two", "lowest, but no clear winner")
    assert float(one["gap_low"]) < 0 < float(one["gap"]) < float(one["gap_high"])


@pytest.mark.parametrize("seeds", [([0, 1, 2], [0]), ([0, 1], [1, 2, 3]), ([0, 1], [0, 1])])
def test_ranking_any_seeds_gap_is_difference_of_means(cli, write_run, tmp_path, seeds):
    rng = np.random.default_rng(0)
    for method, method_seeds in zip("ab", seeds, strict=True):
        for seed in method_seeds:
            write_run(tmp_path, method, rng.choice(24, rng.integers(1, 12)), seed)
    cli("report", tmp_path)
    first, second = read_ranking(tmp_path / "report").values()
    gap = float(second["mean"]) - float(first["mean"])
    assert f"| {gap:+.2f} " in (tmp_path / "report/ranking.md").read_text()
    assert float(second["gap_low"]) < float(second["gap"]) == pytest.approx(gap)


def test_ranking_unpaired_seeds_interval_includes_seed_variation(write_run, tmp_path):
    write_run(tmp_path, "steady", seed=5)
    for seed, error_count in enumerate([0, 24, 24]):
        write_run(tmp_path, "erratic", range(error_count), seed)
    write_report(tmp_path)
    assert float(read_ranking(tmp_path / "report")["erratic"]["gap_low"]) < 0


@pytest.mark.parametrize("changed_domain", ["sim_o", "sim_m"])
def test_report_methods_on_different_data_share_no_table(
    cli, root, finished, tmp_path, changed_domain
):
    shutil.copytree(finished, tmp_path / "runs/first")
    other_root = shutil.copytree(root, tmp_path / "data")
    crops = sorted(other_root.glob(f"{changed_domain}/crops/**/*.jpg"))
    shutil.copy(crops[0], crops[-1])
    engine.train(
        load_tiny_config(other_root, tmp_path / "runs/second", {"train_cfg.max_epochs": 1}, "erm")
    )
    cli("report", tmp_path / "runs")
    directories = [path.parent for path in sorted(tmp_path.glob("runs/report/**/ranking.csv"))]
    assert [list(read_ranking(path)) for path in directories] == [["safas_ocim"], ["erm"]]
    assert all("different data" in (path / "index.html").read_text() for path in directories)


def test_report_moved_data_and_reordered_sources_share_a_table(root, finished, tmp_path):
    shutil.copytree(finished, tmp_path / "runs/first")
    moved, options = shutil.copytree(root, tmp_path / "data"), {"train_cfg.max_epochs": 1}
    engine.train(load_tiny_config(moved, tmp_path / "runs/second", options, "erm", target="sim_m"))
    write_report(tmp_path / "runs")
    assert read_ranking(tmp_path / "runs/report").keys() == {"safas_ocim", "erm"}


def test_report_failure_leaves_previous_report_unchanged(cli, write_run, tmp_path):
    write_run(tmp_path, "first", [0])
    cli("report", tmp_path)
    previous = read_tree(tmp_path / "report")
    write_run(tmp_path, "second", [0], data_root=str(tmp_path / "gone"))
    cli("report", tmp_path, "--thumbnails", fails=True)
    assert read_tree(tmp_path / "report") == previous
    assert not [path for path in tmp_path.glob(".*") if path.is_dir()]


def test_report_replacement_drops_stale_files_and_keeps_user_files(
    write_run, tmp_path, monkeypatch
):
    write_run(tmp_path, "first", [0])
    other_suite = write_run(tmp_path, "second", [0], suite="other")
    write_report(tmp_path, thumbnails=True)
    (notes := tmp_path / "report/notes.md").write_text("mine")
    previous, rename = read_tree(tmp_path / "report"), Path.rename
    shutil.rmtree(other_suite)

    def interrupt_second_rename(source, target):
        if source.name.endswith("partial"):
            raise KeyboardInterrupt
        return rename(source, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "rename", interrupt_second_rename)
        write_report(tmp_path)
    assert read_tree(tmp_path / "report") == previous
    report = write_report(str(tmp_path))
    assert notes.read_text() == "mine" and not list(tmp_path.glob("report/suite_*"))
    assert "<figure>" not in report.page.read_text()  # faces are shown only on request


def test_thumbnails_run_of_version_0_1_checks_data_against_checkpoint(root, finished, tmp_path):
    work_dir = shutil.copytree(finished, tmp_path / "run")
    metrics = json.loads((work_dir / "metrics.json").read_text())
    del metrics["data"]
    (work_dir / "metrics.json").write_text(json.dumps(metrics))
    path = work_dir / f"epoch_{PROJECTING['train_cfg.max_epochs']}.pth"
    for domain, is_shown in (("sim_m", True), ("sim_o", False)):
        checkpoint = torch.load(path)
        checkpoint["mmsafas_run"]["recipe"]["the target's data"] = compute_data_fingerprint(
            root, [domain]
        )
        torch.save(checkpoint, path)
        assert ("<figure>" in write_report(work_dir, thumbnails=True).page.read_text()) == is_shown


def test_draw_history_selected_epoch_is_ringed(finished):
    (run,), axes = read_runs(finished), Figure().subplots()
    draw_history([run], {run.method: "red"}, axes)
    rings = [line.get_xdata()[0] for line in axes.lines if line.get_marker() == "o"]
    assert rings == [run.metrics["epoch"]] * 2


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_latex_tables_of_two_suites_compile_with_distinct_labels(write_run, tmp_path):
    for suite in ("", "lab #2"):
        for method in (r"[a] =<b>$x_1$ & 50%|#{~^\é", "*b"):
            write_run(tmp_path, method, [0], suite=suite, protocol=f"{suite}_ & %")
    directory = write_report(tmp_path).page.parent
    files = [path.relative_to(directory).as_posix() for path in directory.rglob("*.tex")]
    (directory / "paper.tex").write_text(
        r"\documentclass[twocolumn]{article}\usepackage{booktabs,graphicx}\begin{document}"
        + "".join(rf"Text.\input{{{file}}}" for file in files)
        + r"\end{document}"
    )
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    log = subprocess.run(command, cwd=directory, capture_output=True, errors="replace")
    assert log.returncode == 0 and "Overfull \\hbox" not in log.stdout, log.stdout[-2000:]
    auxiliary = (directory / "paper.aux").read_text().splitlines()
    labels = {line.split("}")[0] for line in auxiliary if line.startswith(r"\newlabel")}
    assert len(labels) == len(files) == 14 and r"\newlabel{tab:ranking" in labels
