"""``run_benchmark`` and ``write_report`` as a notebook calls them, and grids over methods."""

import pytest

from mmsafas.errors import UserError
from mmsafas.registry import MODELS
from mmsafas.report import write_report
from mmsafas.sweep import run_benchmark
from mmsafas.sweep.jobs import plan_jobs
from tests.plugins import USER_LOSS
from tests.support import TINY


@pytest.mark.usefixtures("without_plots")
def test_run_benchmark_repeated_call_reruns_only_after_code_edit(
    root,
    tmp_path,
    plugin,
    monkeypatch,
    capsys,
):
    def run_cell():
        options = TINY | {"train_cfg.max_epochs": 1, "model.losses": USER_LOSS["model.losses"]}
        (run,) = run_benchmark(
            "erm", str(root), str(tmp_path), seeds=[0], targets="sim_m", options=options
        )
        return run, write_report(str(tmp_path))

    monkeypatch.delenv("PYTHONPATH")  # only this process has imported the plugin, from sys.path
    first, report = run_cell()
    modified = (first.work_dir / "metrics.json").stat().st_mtime_ns
    assert f"{100 * first.metrics['hter']:.2f}" in report._repr_markdown_()
    assert run_cell() == (first, report)
    plugin.write_helper("GAIN = 100", reload=False)
    second, _ = run_cell()
    assert "erm gets new jobs, because user_helper changed" in capsys.readouterr().err
    assert second.metrics["threshold"] != first.metrics["threshold"]
    assert (first.work_dir / "metrics.json").stat().st_mtime_ns == modified


def test_run_benchmark_notebook_class_is_rejected_before_training(root, tmp_path, monkeypatch):
    monkeypatch.setitem(MODELS.module_dict, "Cell", type("Cell", (), {"__module__": "__main__"}))
    options = {"model.losses": {"cell": {"type": "mmsafas.Cell"}}}
    with pytest.raises(UserError, match=r"Cell is defined in a notebook .* move it to a module"):
        run_benchmark("erm", root, tmp_path / "runs", options=options)
    assert not (tmp_path / "runs").exists()


def test_plan_jobs_corrupt_metrics_file_is_unfinished(root, finished, tmp_path):
    (job,) = plan_jobs(["erm"], root, tmp_path, [0], ["sim_m"])
    job.work_dir.mkdir(parents=True)
    content = (finished / "metrics.json").read_bytes()
    for length, is_finished in ((len(content), True), (100, False)):
        (job.work_dir / "metrics.json").write_bytes(content[:length])
        assert job.is_finished == is_finished


@pytest.mark.parametrize(
    ("key", "expected_methods"),
    [
        ("model.neck.loss_weight", {"safas_ocim", "safas_accurate"}),  # erm's neck is None
        ("model.backbone.adapter", {"safas_accurate"}),  # the others' backbone has another type
        ("model.backbone.pretrained", {"erm", "safas_ocim"}),  # a parameter that no config sets
        ("param_scheduler.0.gamma", {"erm", "safas_ocim"}),
        ("optim_wrapper.optimizer.lr", {"erm", "safas_ocim", "safas_accurate"}),
        ("optim_wrapper.clip_grad.max_norm", {"erm", "safas_ocim", "safas_accurate"}),
    ],
)
def test_plan_jobs_grid_key_applies_to_methods_that_have_it(root, tmp_path, key, expected_methods):
    configs = ["erm", "safas_ocim", "safas_accurate"]
    jobs = plan_jobs(configs, root, tmp_path, [0], ["sim_m"], grid={key: [1, 2]})
    for method in configs:
        expected = [f"{key}=1", f"{key}=2"] if method in expected_methods else [""]
        assert [job.setting for job in jobs if job.method == method] == expected
