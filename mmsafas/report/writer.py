"""Writes a report's directory, and replaces the previous one atomically."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import filter as filter_names
from os.path import relpath
from pathlib import Path

from filelock import FileLock

from mmsafas.report.file_names import make_slug
from mmsafas.report.groups import group_runs
from mmsafas.report.page import ERRORS_DIRECTORY, PAGE, write_page
from mmsafas.report.plots import PLOTS_DIRECTORY
from mmsafas.report.table_formats import format_as_csv, format_as_latex, format_as_markdown
from mmsafas.report.tables import TITLES, Table, make_tables
from mmsafas.report.thumbnails import ThumbnailLoader
from mmsafas.sweep.grid import select_runs
from mmsafas.sweep.runs import read_runs
from mmsafas.utils import atomic

#: A new report replaces these. Any other entry of the directory is the user's, and is kept.
_GENERATED_PATTERNS = (
    *(PAGE, PLOTS_DIRECTORY, ERRORS_DIRECTORY, "suite_*"),
    *(f"{name}.{suffix}" for name in TITLES for suffix in ("md", "csv", "tex")),
)


@dataclass(frozen=True)
class Report:
    """A written report. A notebook displays its tables.

    Attributes:
        page: The path of ``index.html``.
        markdown: Every table.
        warnings: What the report leaves out because a file is missing, corrupt or changed.
    """

    page: Path
    markdown: str
    warnings: Sequence[str]

    def _repr_markdown_(self) -> str:
        return "\n\n".join([self.markdown, *(f"Warning: {text}" for text in self.warnings)])


def write_report(
    directory: str | Path,
    *,
    thumbnails: bool = False,
    heat_maps: bool = False,
    data_root: str | Path | None = None,
) -> Report:
    """Write the tables, plots and page of the runs in ``directory`` to ``directory/report``.

    No table mixes suites or data, so each additional group of runs gets a subdirectory.

    Args:
        directory: A benchmark's ``work_dir``, a run, or a directory of runs.
        thumbnails: Show the faces of the worst errors.
        heat_maps: Show the thumbnails with a heat map for each view.
        data_root: The data's current location, if it has moved since training.

    Returns:
        The page's path, the tables as Markdown, and any warnings.

    Raises:
        UserError: No run has finished, or the data for the thumbnails is not found. The previous
            report is then unchanged.
    """
    directory = Path(directory).expanduser()
    runs, output_directory = read_runs(directory), directory / "report"
    groups = group_runs([run for run in runs if run.method])
    paths = {group.name: Path(f"suite_{make_slug(group.name)}") for group in groups}
    paths[groups[0].name] = Path()
    loader = ThumbnailLoader(data_root, heat_maps) if thumbnails or heat_maps else None
    run_errors = [f"{run.error}, so that run is left out" for run in runs if run.error]
    sections, warnings = list[str](), list(run_errors)
    with _replace_directory(output_directory.resolve()) as staging:
        for group in groups:
            path, selections = paths[group.name], select_runs(group.runs)
            tables = make_tables(selections, has_grid=any(run.setting for run in group.runs))
            _write_tables(staging / path, tables, "".join(f"{part}:" for part in path.parts))
            links = {
                name: Path(relpath(other, path), PAGE).as_posix() for name, other in paths.items()
            }
            selected_runs = [selection.run for selection in selections]
            warnings += write_page(
                staging / path, group, selected_runs, tables, links, run_errors, loader
            )
            sections += [f"## {group.name}\n"] * (len(groups) > 1)
            sections += map(format_as_markdown, tables)
            sections.append(f"The page is {output_directory / path / PAGE}\n")
    return Report(output_directory / PAGE, "\n".join(sections).rstrip(), warnings)


def _write_tables(directory: Path, tables: Sequence[Table], label_prefix: str) -> None:
    for table in tables:
        latex = format_as_latex(table, f"tab:{label_prefix}{table.name}")
        texts = {"md": format_as_markdown(table), "csv": format_as_csv(table), "tex": latex}
        for suffix, text in texts.items():
            atomic.write_text(directory / f"{table.name}.{suffix}", text)


@contextmanager
def _replace_directory(path: Path) -> Iterator[Path]:
    """Yield a staging directory that replaces ``path`` once the block has succeeded."""
    staging, previous = (path.with_name(f".{path.name}.{end}") for end in ("partial", "previous"))

    def remove_leftovers() -> None:
        if previous.exists() and not path.exists():  # interrupted between the two renames
            previous.rename(path)
        for leftover in (staging, previous):
            shutil.rmtree(leftover, ignore_errors=True)

    def list_generated_names(parent: str, names: list[str]) -> list[str]:
        patterns = _GENERATED_PATTERNS if Path(parent) == path else ()
        return [name for pattern in patterns for name in filter_names(names, pattern)]

    with FileLock(path.with_name(f".{path.name}.lock")):
        remove_leftovers()
        try:
            yield staging
            if path.exists():
                shutil.copytree(path, staging, True, list_generated_names, dirs_exist_ok=True)
                path.rename(previous)
            staging.rename(path)
        finally:
            remove_leftovers()
