"""Arguments and output that ``evaluate``, ``calibrate`` and ``adapt`` share."""

import json
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from dataclasses import fields
from typing import Any

from mmsafas.cli import warn


def add_data_arguments(parser: ArgumentParser) -> None:
    """Add DATA, the options for reading it, and ``--json`` to ``parser``."""
    data_help = "a prepared domain, a live/spoof directory, or a CSV list"
    parser.add_argument("data", nargs="+", metavar="DATA", help=data_help)
    parser.add_argument("--split", help="use only this split, such as dev or test")
    parser.add_argument(
        "--no-quality-gate",
        dest="quality_gate",
        action="store_false",
        help="for research: score blurred, dark and tiny faces too",
    )
    parser.add_argument("--device", help="for a checkpoint: cpu, cuda:1 and so on")
    parser.add_argument("--json", action="store_true", help="print one JSON object, in fractions")
    raw = parser.add_argument_group("for raw directories and lists")
    raw.add_argument("--cropped", action="store_true", help="the files are face crops already")
    raw.add_argument("--live-label", type=int, choices=[0, 1], help="which of 0 and 1 is live")
    raw.add_argument(
        "--subfolders",
        choices=["recordings", "people", "attack-types"],
        help="what the subdirectories of live and spoof represent",
    )
    raw.add_argument("--detector", choices=["mtcnn", "yunet"], help="default: the model's")
    raw.add_argument("--yunet", metavar="FILE", help="YuNet's weights")


def get_data_options(args: Namespace) -> dict[str, Any]:
    """Return the values in ``args`` of the fields of ``DataOptions``."""
    from mmsafas.deploy.labeled_data import DataOptions

    return {option.name: getattr(args, option.name) for option in fields(DataOptions)}


def print_result(result: dict[str, Any], as_json: bool, format_text: Callable[..., str]) -> None:
    """Print ``result`` to standard output, and its warnings to standard error."""
    print(json.dumps(result) if as_json else format_text(result))
    for warning in result["warnings"]:
        warn(warning)
