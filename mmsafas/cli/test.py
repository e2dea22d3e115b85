"""``mmsafas test``: score a target domain with a checkpoint."""

from argparse import ArgumentParser, Namespace

from mmsafas.cli.run_options import add_run_arguments, get_run_settings, print_result


def add_arguments(parser: ArgumentParser) -> None:
    """Add the subcommand's arguments to ``parser``."""
    parser.add_argument("config", nargs="?", help="only needed for a model with custom types")
    parser.add_argument("checkpoint")
    add_run_arguments(parser)


def run_subcommand(args: Namespace) -> None:
    """Run the subcommand."""
    from mmsafas.engine import test

    print_result(
        test(args.config, args.checkpoint, launcher=args.launcher, **get_run_settings(args))
    )
