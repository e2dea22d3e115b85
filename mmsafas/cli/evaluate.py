"""``mmsafas evaluate``: compute a model's metrics on labeled data."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from mmsafas.cli.data_options import add_data_arguments, get_data_options, print_result
from mmsafas.errors import UserError

SCORE_DIRECTORY = Path("work_dirs", "evaluate")


def add_arguments(parser: ArgumentParser) -> None:
    """Add the subcommand's arguments to ``parser``."""
    parser.add_argument("model", help="a checkpoint, a bundle, or `starter`")
    add_data_arguments(parser)
    parser.add_argument("--by", action="append", metavar="COLUMN", help="group by it; repeatable")
    parser.add_argument("--against", metavar="MODEL", help="a second model to compare with")
    parser.add_argument(
        "--scores", type=Path, metavar="FILE", help=f"default: a new file in {SCORE_DIRECTORY}"
    )


def run_subcommand(args: Namespace) -> None:
    """Evaluate the model, write its scores, and print its metrics."""
    from mmsafas.deploy.evaluate import evaluate, find_unused_score_file

    score_file = args.scores or find_unused_score_file(SCORE_DIRECTORY)
    options = {"by": args.by, "against": args.against} | get_data_options(args)
    result = evaluate(args.model, args.data, score_file=score_file, **options)
    print_result(result, args.json, _format_result)
    if args.scores and result["score_file"] is None:
        raise UserError(f"--scores {args.scores} was not written")


def _format_result(result: dict[str, Any]) -> str:
    from mmsafas.evaluation import summary

    simulated = " (simulated data: no evidence of real accuracy)" * result["simulated"]
    lines = [f"{result['model']} on {', '.join(result['data'])}{simulated}"]
    lines.append(summary.format_metrics(result))
    for column, by_value in result.get("by_columns", {}).items():
        lines += ["", summary.format_groups(column, by_value)]
    if reasons := list(result["failure_reasons"].items()):
        lines += ["\nMost common failures", *(f"{n:6}  {reason}" for reason, n in reasons[:5])]
    if result["worst_errors"]:
        lines.append("\nWorst errors, with their live scores")
        lines += [
            f"  {e['live_score']:.4f}  {e['attack_type'] or e['label']:<10} {e['sample']}"
            for e in result["worst_errors"]
        ]
    if "comparison" in result:
        lines += ["", summary.format_comparison(result["comparison"])]
    if result["score_file"]:
        lines.append(f"\nThe scores are in {result['score_file']}")
    return "\n".join(lines)
