"""Time each feature beside its baseline.

python -m benchmarks [SUITE ...] [--faces DIR]
"""

import argparse
import os
import tempfile
import warnings
from importlib import import_module
from pathlib import Path

SUITES = (
    "inputs",
    "pools",
    "loop",
    "scale",
    "prepare",
    "inference",
    "verbs",
    "service",
    "neighbours",
    "gpu",
)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"of {', '.join(SUITES)}")
    parser.add_argument("--faces", type=Path, help="portraits to use instead of drawn faces")
    parser.add_argument("--videos", type=Path, help="real videos for the prepare suite")
    parser.add_argument("--yunet", type=Path, help="YuNet's weights, instead of the hub's")
    args = parser.parse_args()
    if unknown := set(args.suites) - set(SUITES):
        parser.error(f"SUITE must be one of {', '.join(SUITES)}, got {min(unknown)}")
    if args.yunet:
        os.environ["MMSAFAS_YUNET"] = str(args.yunet.absolute())
    warnings.filterwarnings("ignore")
    from benchmarks import harness

    harness.print_header()
    for suite in args.suites or SUITES:
        with tempfile.TemporaryDirectory() as directory:
            import_module(f"benchmarks.{suite}").run_suite(Path(directory), args)


if __name__ == "__main__":
    main()
