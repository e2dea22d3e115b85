"""``mmsafas explain``: decisions with heat maps."""

from argparse import ArgumentParser, Namespace

from mmsafas.cli.infer import add_model_arguments, load_inferencer, print_results, raise_for_errors


def add_arguments(parser: ArgumentParser) -> None:
    """Add the subcommand's arguments to ``parser``."""
    add_model_arguments(parser)
    add = parser.add_argument
    add("inputs", nargs="+", metavar="INPUT", help="images, videos and directories")
    add("--out", default="work_dirs/explain", metavar="DIR", help="for the images (%(default)s)")
    add("--json", action="store_true", help="one JSON object per line")


def run_subcommand(args: Namespace) -> None:
    """Print each input's decision and the path of its heat map."""
    from mmsafas.deploy.explain import explain

    results = explain(load_inferencer(args), args.inputs, args.out, args.cropped)
    raise_for_errors(print_results(results, args.json))
