"""``mmsafas configs``: list or copy the shipped configs."""

import shutil
from argparse import ArgumentParser, Namespace
from pathlib import Path

from mmsafas.config.shipped import CONFIGS, list_configs
from mmsafas.errors import UserError


def add_arguments(parser: ArgumentParser) -> None:
    """Add the subcommand's arguments to ``parser``."""
    parser.add_argument("--copy", type=Path, metavar="DIR", help="copy them all to a new directory")


def run_subcommand(args: Namespace) -> None:
    """Run the subcommand."""
    if args.copy is None:
        print("\n".join(list_configs()))
    elif args.copy.exists():
        raise UserError(f"{args.copy} exists already; name a new directory")
    else:
        shutil.copytree(CONFIGS, args.copy, ignore=shutil.ignore_patterns("__pycache__"))
        print(f'Copied. A config in {args.copy} can start with _base_ = ["safas_ocim.py"]')
