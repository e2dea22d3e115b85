"""``mmsafas calibrate``: set a model's threshold for a requested error rate."""

from argparse import ArgumentParser, Namespace
from typing import Any

from mmsafas.cli.data_options import add_data_arguments, get_data_options, print_result


def add_arguments(parser: ArgumentParser) -> None:
    """Add the subcommand's arguments to ``parser``."""
    parser.add_argument("model", help="a checkpoint or a bundle, changed in place; or `starter`")
    add_data_arguments(parser)
    rate = parser.add_mutually_exclusive_group(required=True)
    rate.add_argument(
        "--apcer", type=float, help="allowed fraction of accepted attacks, as in 0.01"
    )
    rate.add_argument("--bpcer", type=float, help="allowed fraction of rejected live samples")
    parser.add_argument("--observed", action="store_true", help="limit the rate, not its bound")
    parser.add_argument("--out", metavar="MODEL", help="write a calibrated copy instead")


def run_subcommand(args: Namespace) -> None:
    """Calibrate the model, and print its error rates and their bounds."""
    from mmsafas.deploy.calibrate import calibrate

    options = {"bpcer": args.bpcer, "observed": args.observed} | get_data_options(args)
    result = calibrate(args.model, args.data, args.apcer, args.out, **options)
    print_result(result, args.json, _format_result)


def _format_result(result: dict[str, Any]) -> str:
    from mmsafas.evaluation.summary import describe_bound, describe_failures

    apcer = (
        "APCER unknown: there were no attacks to measure it on"
        if result["apcer"] is None
        else "APCER {apcer:.2%} for the worst type, of {num_attacks} attacks in all; {apcer_bound}"
    )
    lines = [
        "threshold {previous_threshold:.6g} -> {threshold:.6g}: {threshold_source}",
        apcer,
        "BPCER {bpcer:.2%}: this rejects {false_rejects} of {num_live} live samples; {bpcer_bound}",
        "failed to acquire: {failures}; BPCER with those counted {bpcer_with_failures:.2%}",
    ]
    bounds = {f"{rate}_bound": describe_bound(result, rate) for rate in ("apcer", "bpcer")}
    return "\n".join(lines).format(**result, **bounds, failures=describe_failures(result))
