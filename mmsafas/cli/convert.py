"""The subcommand ``convert``."""

from argparse import ArgumentParser, Namespace
from pathlib import Path


def add_arguments(parser: ArgumentParser) -> None:
    """Add the subcommand's arguments to ``parser``."""
    parser.add_argument(
        "source", help="an SA-FAS authors' checkpoint, or a MiniFASNet file or directory"
    )
    parser.add_argument("--out", required=True, metavar="CHECKPOINT")


def run_subcommand(args: Namespace) -> None:
    """Convert ``args.source`` to an mmsafas checkpoint."""
    from mmsafas.model_zoo.convert import convert_checkpoint

    convert_checkpoint(Path(args.source), Path(args.out))
    print(f"Wrote {args.out}. Its threshold is 0.5 until you run `mmsafas calibrate`.")
