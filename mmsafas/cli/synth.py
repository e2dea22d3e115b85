"""The ``synth`` subcommand."""

from argparse import ArgumentParser, Namespace


def add_arguments(parser: ArgumentParser) -> None:
    """Add the subcommand's arguments to ``parser``."""
    parser.add_argument("root", help="the data root to write")
    parser.add_argument("--faces", metavar="DIR", help="portraits to use instead of drawn faces")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--subjects", type=int, metavar="N", help="subjects per camera")
    parser.add_argument("--takes", type=int, default=2, metavar="N", help="takes of 4 clips (2)")
    parser.add_argument("--frames", type=int, default=3, metavar="N", help="crops per clip (3)")
    parser.add_argument(
        "--like-public", action="store_true", help="add what the shipped protocols require"
    )


def run_subcommand(args: Namespace) -> None:
    """Write a simulated data root, and print its domains."""
    from mmsafas.prepare.synth import synthesize_corpus

    names = ("faces", "seed", "subjects", "takes", "frames", "like_public")
    counts = synthesize_corpus(args.root, **{name: getattr(args, name) for name in names})
    domains = ", ".join(f"{domain} ({clips} clips)" for domain, clips in counts.items())
    print(f"Simulated cameras in {args.root}: {domains}")
