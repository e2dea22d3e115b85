"""``mmsafas adapt``: fit a model to one camera."""

from argparse import ArgumentParser, Namespace
from typing import Any

from mmsafas.cli.data_options import add_data_arguments, get_data_options, print_result


def add_arguments(parser: ArgumentParser) -> None:
    """Add the subcommand's arguments to ``parser``."""
    parser.add_argument("model", help="a checkpoint, or `starter`")
    add_data_arguments(parser)
    parser.add_argument("--out", required=True, metavar="MODEL", help="the new checkpoint")


def run_subcommand(args: Namespace) -> None:
    """Adapt the model, and print its held-out error rates."""
    from mmsafas.deploy.adapt import adapt

    result = adapt(args.model, args.data, args.out, **get_data_options(args))
    print_result(result, args.json, _format_result)


def _format_result(result: dict[str, Any]) -> str:
    before, after = result["held_out_before"], result["held_out_after"]
    names = {"bpcer": "BPCER", "apcer": "APCER", "augmented_hter": "HTER, augmented"}
    lines = [
        f"{result['num_live']} live samples and {result['num_attacks']} attacks; "
        f"{result['failed']} failed to acquire",
        f"{'held out':<16}{'old':>8}{'adapted':>9}",
    ]
    for key, name in names.items():
        if before[key] is not None:
            lines.append(f"{name:<16}{before[key]:8.1%}{after[key]:9.1%}")
    if before["apcer"] is None:
        lines.append("The APCER is unknown, since no attack was seen.")
    outcome = "adapted model" if result["adapted"] else "old model, as adapting did not gain"
    return "\n".join([*lines, f"{result['out']} holds the {outcome}."])
