"""The ``prepare`` subcommand."""

import sys
from argparse import ArgumentParser, Namespace

from mmsafas.cli import warn
from mmsafas.errors import UserError
from mmsafas.utils.plugins import import_plugin


def add_arguments(parser: ArgumentParser) -> None:
    """Add the subcommand's arguments to ``parser``."""
    parser.add_argument(
        "layout",
        help="folder, csv, oulu_npu, casia_fasd, replay_attack, msu_mfsd, replay_mobile, "
        "celeba_spoof, siw_mv2, rose_youtu, safas, ssdg or flip",
    )
    parser.add_argument("source", metavar="SRC", help="the data set's directory or CSV file")
    parser.add_argument("--out", metavar="ROOT/DOMAIN", help="the domain's directory")
    parser.add_argument("--list", action="store_true", help="only print the samples as CSV")
    parser.add_argument("--cropped", action="store_true", help="the inputs are face crops already")
    parser.add_argument(
        "--no-surroundings",
        dest="surroundings",
        action="store_false",
        help="store no context images, which saves disk space but rules out models that use them",
    )
    parser.add_argument("--live-label", type=int, choices=[0, 1], help="which of 0 and 1 is live")
    parser.add_argument(
        "--subfolders",
        choices=["recordings", "people", "attack-types"],
        help="what the directories under live and spoof represent, if their names are ambiguous",
    )
    parser.add_argument("--workers", type=int, metavar="N", help="processes (default: all cores)")
    parser.add_argument("--overwrite", action="store_true", help="delete previous crops first")
    parser.add_argument(
        "--prune", action="store_true", help="delete the crops of clips whose source is missing"
    )
    parser.add_argument("--plugin", metavar="MODULE", help="import a module that adds a layout")
    rule = parser.add_argument_group("crop rule")
    rule.add_argument("--detector", choices=["mtcnn", "yunet"], default="mtcnn")
    rule.add_argument("--yunet", metavar="FILE", help="YuNet's weights, instead of the hub's")
    rule.add_argument("--margin", type=float, default=0.0, help="box fraction added per side")
    rule.add_argument("--every", type=int, default=5, metavar="N", help="frame step (5)")
    rule.add_argument("--max-frames", type=int, default=200, metavar="N", help="per clip (200)")
    rule.add_argument("--lossless", action="store_true", help="store PNG, not JPEG at quality 98")
    rule.add_argument(
        "--whole-frames",
        action="store_true",
        help="run the detector on each full frame, as the SA-FAS authors do; much slower",
    )


def run_subcommand(args: Namespace) -> None:
    """Prepare a domain, or print its samples."""
    if args.plugin:
        sys.path.append(".")
        import_plugin(args.plugin)
    if args.list:
        _print_samples(args)
    elif args.out:
        _write_domain(args)
    else:
        raise UserError("pass --out ROOT/DOMAIN, or --list to print the samples")


def _print_samples(args: Namespace) -> None:
    from mmsafas.formats.csv_files import format_csv
    from mmsafas.formats.labels import CLASSES
    from mmsafas.prepare.layouts import index_samples

    tree, samples = index_samples(args.layout, args.source, args.live_label, args.subfolders)
    rows = (
        (s.path, CLASSES[s.is_live], s.split, s.subject, "none" if s.is_live else s.attack_type)
        for s in samples
    )
    header = ("path", "label", "split", "subject", "attack_type")
    sys.stdout.write(format_csv(header, rows))
    for line in tree.summary:
        print(f"read as {line}", file=sys.stderr)
    for warning in tree.warnings:
        warn(warning)


def _write_domain(args: Namespace) -> None:
    from mmsafas.formats.metadata import CropRule
    from mmsafas.prepare.domain import prepare_domain

    rule = CropRule.from_dict(vars(args))
    names = ("cropped", "surroundings", "live_label", "subfolders", "yunet", "workers")
    options = {name: getattr(args, name) for name in (*names, "overwrite", "prune")}
    audit = prepare_domain(args.layout, args.source, args.out, rule, **options)
    print(audit.format_report())
    for warning in audit.warnings:
        warn(warning)
