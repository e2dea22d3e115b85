"""``mmsafas train``: train a model from a config."""

from argparse import ArgumentParser, Namespace

from mmsafas.cli.run_options import add_run_arguments, get_run_settings, print_result


def add_arguments(parser: ArgumentParser) -> None:
    """Add the subcommand's arguments to ``parser``."""
    parser.add_argument("config", help="a config file, or the name of a shipped one")
    add_run_arguments(parser)
    parser.add_argument("--seed", type=int)
    parser.add_argument("--resume", action="store_true", help="continue from the latest checkpoint")
    parser.add_argument(
        "--auto-scale-lr", action="store_true", help="in proportion to a changed batch_size"
    )
    parser.add_argument("--amp", action="store_true", help="mixed precision; bfloat16 if possible")


def run_subcommand(args: Namespace) -> None:
    """Run the subcommand."""
    from mmsafas.engine import train

    args.cfg_options += ["auto_scale_lr.enable=True"] * args.auto_scale_lr
    options = {"resume": args.resume, "amp": args.amp, "launcher": args.launcher, "seed": args.seed}
    print_result(train(args.config, **options, **get_run_settings(args)))
