"""The subcommand ``metrics``."""

import json
import math
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from mmsafas.cli import warn
from mmsafas.errors import UserError


def add_arguments(parser: ArgumentParser) -> None:
    """Add the subcommand's arguments to ``parser``."""
    parser.add_argument("scores", type=Path, help="bob.pad CSV, or lines of a label and a score")
    threshold_options = parser.add_mutually_exclusive_group()
    threshold_options.add_argument(
        "--dev", type=Path, metavar="SCORES", help="use this file's EER threshold"
    )
    threshold_options.add_argument("--threshold", type=float, help="the lowest accepted score")
    parser.add_argument("--intervals", action="store_true", help="95%% bootstrap intervals")
    parser.add_argument("--against", type=Path, metavar="SCORES", help="a file to compare with")
    parser.add_argument("--against-dev", type=Path, metavar="SCORES", help="--dev for --against")
    parser.add_argument("--layout", choices=["label-score", "score-label"], help="if ambiguous")
    parser.add_argument("--json", action="store_true", help="print one JSON object, in fractions")


def run_subcommand(args: Namespace) -> None:
    """Print the metrics of a score file."""
    from mmsafas.evaluation import summary
    from mmsafas.evaluation.intervals import compute_confidence_intervals
    from mmsafas.evaluation.metrics import evaluate_scores
    from mmsafas.formats.score_files import read_scores

    def evaluate_file(
        path: Path, threshold: float | None, intervals: bool = False
    ) -> dict[str, Any]:
        scores = read_scores(path, args.layout, with_identifiers=intervals)
        try:
            metrics = evaluate_scores(scores, threshold, allow_one_class=True)
            if intervals:
                metrics["intervals"] = compute_confidence_intervals(scores, threshold)
        except UserError as error:
            raise UserError(f"{path}: {error}") from None
        if warning := summary.get_reversed_scores_warning(metrics):
            warn(f"{path}: {warning}")
        return metrics

    if args.threshold is not None and not math.isfinite(args.threshold):
        raise UserError(f"--threshold must be a finite number, got {args.threshold}")
    if bool(args.against_dev) != bool(args.against and args.dev):
        raise UserError("--against-dev is required exactly when --against and --dev are both set")
    dev = args.dev and evaluate_file(args.dev, None)
    result = evaluate_file(args.scores, dev["threshold"] if dev else args.threshold, args.intervals)
    if dev:
        result |= {"threshold_source": f"equal error on {args.dev}", "dev": dev}
    else:
        biased = "selected on these scores, which is optimistically biased; pass --dev"
        result["threshold_source"] = biased if args.threshold is None else "given"
    text = summary.format_metrics(result)
    if args.against:
        from mmsafas.evaluation.comparison import compare_scores

        other_threshold = evaluate_file(args.against_dev or args.against, args.threshold)[
            "threshold"
        ]
        a, b = (read_scores(path, args.layout) for path in (args.scores, args.against))
        names = {"a": str(args.scores), "b": str(args.against)}
        result["comparison"] = names | compare_scores(a, b, result["threshold"], other_threshold)
        text += f"\n\n{summary.format_comparison(result['comparison'])}"
    print(json.dumps(result) if args.json else text)
    if missing := summary.list_missing_intervals(result):
        reason = "its column `claimed_id` or `subject` names too few subjects or recordings"
        warn(f"{args.scores}: no interval for {', '.join(missing)}, because {reason}")
