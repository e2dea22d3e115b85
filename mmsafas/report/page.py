"""Writes a group's page, with the plots and the error lists that it links to."""

from collections.abc import Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import NamedTuple

import jinja2

from mmsafas.evaluation.metrics import compute_bpcer_with_failures, rank_errors
from mmsafas.evaluation.summary import describe_failures
from mmsafas.formats.csv_files import format_csv
from mmsafas.formats.labels import CLASSES
from mmsafas.formats.manifest import escape_non_utf8
from mmsafas.report.file_names import make_slug
from mmsafas.report.groups import RunGroup
from mmsafas.report.plots import write_plots
from mmsafas.report.tables import SIMULATED, TITLES, Table
from mmsafas.report.thumbnails import Thumbnail, ThumbnailLoader
from mmsafas.sweep.runs import Run, group_runs_by
from mmsafas.utils import atomic

PAGE, ERRORS_DIRECTORY = "index.html", "errors"


class _MethodSection(NamedTuple):
    run: Run
    thumbnails: list[Thumbnail]
    errors_url: str
    error_count: int


def write_page(
    directory: Path,
    group: RunGroup,
    selected_runs: Sequence[Run],
    tables: Sequence[Table],
    links: Mapping[str, str],
    run_errors: Sequence[str],
    loader: ThumbnailLoader | None,
) -> list[str]:
    """Write the page of ``group``, and return a warning for each part that it had to leave out.

    Args:
        directory: The group's output directory.
        group: All runs of the group, including those of unselected settings.
        selected_runs: One run for each method, protocol and seed.
        tables: The tables to show, in order.
        links: The relative URL of each group's page.
        run_errors: Warnings about whole runs, which every page shows.
        loader: None shows no faces.
    """
    finished = [run for run in selected_runs if run.metrics]
    warnings = [
        f"{run.score_file} is missing or corrupt, so its plots and errors are left out"
        for run in finished
        if run.scores is None
    ]
    sections: dict[str, list[_MethodSection]] = {}
    for runs in group_runs_by(finished, lambda run: (run.protocol, run.method)).values():
        run = min(runs, key=lambda run: run.seed)
        thumbnails, messages = loader.load_thumbnails(run) if loader else ([], [])
        warnings += messages
        section = _MethodSection(run, thumbnails, *_write_error_list(directory, runs))
        sections.setdefault(run.protocol, []).append(section)
    first_seeds = [section.run for methods in sections.values() for section in methods]
    plots, plot_warnings = write_plots(directory, finished, first_seeds)
    warnings = list(dict.fromkeys(warnings + plot_warnings))
    template = resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    page = jinja2.Template(template, autoescape=True).render(
        group=group,
        missing=[run for run in group.runs if not run.metrics],
        data_roots=sorted({run.metrics["data_root"] for run in finished}),
        simulated=SIMULATED if any(run.metrics["simulated"] for run in finished) else "",
        warnings=[*run_errors, *warnings],
        links=links,
        tables=tables,
        titles=TITLES,
        sections=sections,
        plots=plots,
        describe_failures=describe_failures,
        compute_bpcer_with_failures=compute_bpcer_with_failures,
    )
    atomic.write_text(directory / PAGE, escape_non_utf8(page))
    return warnings


def _write_error_list(directory: Path, runs: Sequence[Run]) -> tuple[str, int]:
    """Write every error of ``runs`` as CSV, and return the file's URL and row count."""
    header = ("seed", "video_key", "label", "attack_type", "subject", "score", "threshold")
    rows = []
    for run in runs:
        if (scores := run.scores) is None:
            continue
        for row in rank_errors(scores, threshold := run.metrics["threshold"]):
            label = CLASSES[int(scores.is_live[row])]
            sample = scores.key[row], label, scores.attack_type[row], scores.subject[row]
            rows.append((run.seed, *sample, float(scores.score[row]), threshold))
    url = f"{ERRORS_DIRECTORY}/{make_slug(runs[0].protocol)}/{make_slug(runs[0].method)}.csv"
    atomic.write_text(directory / url, format_csv(header, rows))
    return url, len(rows)
