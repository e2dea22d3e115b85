"""``mmsafas benchmark``: train configs over protocols, seeds and a grid."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from mmsafas.cli.report import print_report
from mmsafas.cli.run_options import add_cfg_options, parse_cfg_options
from mmsafas.errors import UserError


def add_arguments(parser: ArgumentParser) -> None:
    """Add the subcommand's arguments to ``parser``."""
    parser.add_argument("configs", nargs="+", metavar="CONFIG")
    parser.add_argument("--data-root", type=Path, required=True, metavar="ROOT")
    parser.add_argument("--work-dir", type=Path, required=True, metavar="DIR")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2], metavar="N")
    parser.add_argument(
        "--protocols",
        nargs="+",
        action="extend",
        default=[],
        metavar="NAME",
        help="shipped protocols such as oulu_3, or .toml files (default: leave each domain out)",
    )
    parser.add_argument(
        "--targets", nargs="+", default=[], metavar="DOMAIN", help="only protocols that test these"
    )
    parser.add_argument(
        "--grid",
        nargs="+",
        action="extend",
        default=[],
        metavar="KEY=A,B",
        help="try each combination, and report the best on the held-out sources",
    )
    parser.add_argument(
        "--parallel", type=int, metavar="N", help="concurrent jobs (default: one per GPU)"
    )
    parser.add_argument("--amp", action="store_true", help="mixed precision")
    parser.add_argument("--list", action="store_true", help="print the numbered jobs; run nothing")
    parser.add_argument("--job", type=int, metavar="N", help="run only job N, as in a Slurm array")
    add_cfg_options(parser)


def _parse_grid(options: list[str]) -> dict[str, list[Any]]:
    from mmengine.config import DictAction

    grid: dict[str, list[Any]] = {}
    for option in options:
        key, _, values = option.partition("=")
        is_balanced = all(values.count(a) == values.count(b) for a, b in ("()", "[]"))
        if not values or not is_balanced or key in grid:
            raise UserError(f"--grid takes each key once, as KEY=A,B,...; got {option!r}")
        grid[key] = DictAction._parse_iterable(f"[{values}]")
    return grid


def run_subcommand(args: Namespace) -> None:
    """Run or list the jobs, and print the report."""
    from mmsafas.sweep import JobsFailedError, run_benchmark
    from mmsafas.sweep.jobs import plan_jobs

    names = ("configs", "data_root", "work_dir", "seeds", "targets", "protocols", "amp")
    arguments = {name: getattr(args, name) for name in names}
    arguments |= {"options": parse_cfg_options(args), "grid": _parse_grid(args.grid)}
    if args.list:
        for index, job in enumerate(plan_jobs(**arguments)):
            print(index, job.title, "finished" if job.is_finished else "to do", sep="\t")
        return
    try:
        run_benchmark(**arguments, parallel=args.parallel, job_index=args.job)
    except JobsFailedError as error:
        if error.finished_count:
            print_report(args.work_dir)
        raise
    if args.job is None:
        print_report(args.work_dir)
