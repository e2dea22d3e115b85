"""The subcommand ``landmarks``."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

from mmsafas.cli import warn
from mmsafas.errors import UserError


def add_arguments(parser: ArgumentParser) -> None:
    """Add the actions ``fit`` and ``predict`` to ``parser``."""
    actions = parser.add_subparsers(dest="action", required=True)
    fit = actions.add_parser("fit", help="learn from images with .pts files")
    fit.add_argument("directory", type=Path)
    fit.add_argument("--out", type=Path, required=True, metavar="MODEL.npz")
    fit.add_argument("--detector", choices=["mtcnn", "yunet"], default="mtcnn")
    fit.add_argument("--samples", type=int, default=2500, metavar="N", help="samples per stage")
    fit.add_argument("--seed", type=int, default=0)
    predict = actions.add_parser("predict", help="draw points and their visibility")
    predict.add_argument("model", type=Path)
    predict.add_argument("images", type=Path, nargs="+", metavar="IMAGE")
    predict.add_argument("--out", type=Path, default=Path(), metavar="DIR", help="for the drawings")
    predict.add_argument("--json", action="store_true", help="one JSON object per line")
    for action in (fit, predict):
        action.add_argument("--yunet", type=Path, metavar="FILE", help="YuNet's weights")


def run_subcommand(args: Namespace) -> None:
    """Run the selected action."""
    (_run_fit if args.action == "fit" else _run_predict)(args)


def _run_fit(args: Namespace) -> None:
    from mmsafas.landmarks.annotations import read_annotations
    from mmsafas.landmarks.fitting import fit_cascade, locate_faces

    if args.out.exists():
        raise UserError(f"{args.out} exists already")
    faces, skipped_paths = locate_faces(read_annotations(args.directory), args.detector, args.yunet)
    for path in skipped_paths:
        warn(f"{path} is skipped: no face was found at its points")
    fit_cascade(faces, args.detector, args.samples, args.seed).save(args.out)
    print(f"Wrote {args.out}, fitted to {len(faces)} faces")


def _run_predict(args: Namespace) -> None:
    from mmsafas.landmarks import Cascade
    from mmsafas.landmarks.prediction import predict_image

    cascade = Cascade.load(args.model)
    for path in args.images:
        result = predict_image(cascade, path, args.out, args.yunet)
        text = result["reason"] or "{occlusion:.0%} covered; see {drawing}".format_map(result)
        print(json.dumps(result) if args.json else f"{path}: {text}")
