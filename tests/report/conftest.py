import json
import shutil
from copy import replace

import numpy as np
import pytest

from mmsafas.evaluation.metrics import evaluate_scores
from mmsafas.evaluation.selection import get_score_path
from mmsafas.formats.score_files import read_scores, write_scores


@pytest.fixture(scope="session")
def write_run(finished):
    def write_copy(directory, method, error_rows=(), seed=0, **overrides):
        """Write a copy of a real run that misclassifies the target's ``error_rows``."""
        work_dir = directory / f"run{len(list(directory.glob('run*')))}"
        shutil.copytree(finished, work_dir, ignore=shutil.ignore_patterns("*.pth"))
        metrics = json.loads((work_dir / "metrics.json").read_text())
        scores = read_scores(path := get_score_path(work_dir, metrics["epoch"], "target"))
        accepted = scores.is_live ^ np.isin(np.arange(len(scores)), error_rows)
        write_scores(path, scores := replace(scores, score=np.where(accepted, 0.9, 0.1)))
        metrics |= evaluate_scores(scores, 0.5) | {"config": method, "seed": seed}
        metrics["rules"]["source-val"]["hter"] = metrics["hter"]
        (work_dir / "metrics.json").write_text(json.dumps(metrics | overrides))
        return work_dir

    return write_copy


@pytest.fixture
def without_plots(monkeypatch):
    """Skip the rendering of plots, which takes most of a report's time."""
    monkeypatch.setattr("mmsafas.report.plots.map_in_parallel", skip_rendering)


def skip_rendering(_, tasks, __):
    return [(url, "") for _, _, url, _ in tasks]
