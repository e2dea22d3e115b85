"""``mmsafas report``: write the tables, plots and page of finished runs."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from mmsafas.cli import warn


def add_arguments(parser: ArgumentParser) -> None:
    """Add the subcommand's arguments to ``parser``."""
    parser.add_argument(
        "directory", type=Path, metavar="DIR", help="a benchmark, a run, or a directory of runs"
    )
    parser.add_argument(
        "--thumbnails", action="store_true", help="show the worst errors: these are subjects' faces"
    )
    parser.add_argument(
        "--heat-maps", action="store_true", help="show the worst errors with heat maps"
    )
    parser.add_argument(
        "--data-root", metavar="ROOT", help="the data for the thumbnails, if it has moved"
    )


def run_subcommand(args: Namespace) -> None:
    """Write the report of ``args.directory``."""
    options = {name: getattr(args, name) for name in ("thumbnails", "heat_maps", "data_root")}
    print_report(args.directory, **options)


def print_report(directory: Path, **options: Any) -> None:
    """Write the report of ``directory``, and print its tables and warnings."""
    from mmsafas.report import write_report

    report = write_report(directory, **options)
    print(report.markdown)
    for message in report.warnings:
        warn(message)
