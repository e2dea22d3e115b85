"""The command line, and all process-wide set-up.

Each subcommand is a module with ``add_arguments`` and ``run_subcommand``. It imports the large
libraries inside the latter, so that ``--help`` is fast.
"""

import argparse
import io
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from mmsafas import __version__
from mmsafas.errors import UserError
from mmsafas.utils.plugins import is_user_code_error

# Between operations, an OpenMP thread spins for milliseconds before it sleeps. If the thread that
# it waits for has lost its core to another process, training becomes ten times slower. These limits
# are near the cost of waking a thread. They are read once, when torch is imported.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "1000")  # Linux; the default is 300,000 iterations
    os.environ.setdefault("KMP_BLOCKTIME", "1")  # Windows and macOS; the default is 200 ms

SUBCOMMANDS = {
    "synth": "make a simulated four-camera data root",
    "prepare": "turn a data set into one domain of a data root",
    "configs": "list the shipped configs, or copy them to start your own",
    "train": "train a model from a config",
    "test": "score a target domain with a checkpoint",
    "metrics": "compute every metric from a score file",
    "benchmark": "train configs over every protocol and seed, and report",
    "report": "make tables and a page from finished runs",
    "infer": "classify images and videos as live or spoof",
    "explain": "draw heat maps of the regions that determine a score",
    "evaluate": "measure a model on labeled images and videos",
    "calibrate": "set a model's threshold for a target APCER or BPCER on your camera",
    "adapt": "fit a model to your camera from a few dozen samples",
    "export": "turn a checkpoint into a verified ONNX bundle",
    "convert": "turn the SA-FAS authors' or MiniFASNet's weights into a checkpoint",
    "serve": "classify images and videos over HTTP",
    "demo": "try a model in a local web page",
    "stock": "run one of mmpretrain's tools, such as browse_dataset or vis_cam",
    "landmarks": "fit or apply occlusion-aware facial landmarks",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message}\n")


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the subcommand in ``arguments``, and print a user error as one line."""
    arguments = sys.argv[1:] if arguments is None else list(arguments)
    parser = _Parser(prog="mmsafas", description="Face anti-spoofing for unseen cameras.")
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(dest="subcommand", metavar="SUBCOMMAND", required=True)
    for name, summary in SUBCOMMANDS.items():
        description = f"{summary[0].upper()}{summary[1:]}."
        subparser = subparsers.add_parser(name, help=summary, description=description)
        if name in arguments[:1]:
            (module := import_module(f"mmsafas.cli.{name}")).add_arguments(subparser)
    options = parser.parse_args(arguments)
    # mmsafas reports a corrupt file itself, and needs none of mmcv's compiled operators.
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    os.environ.setdefault("OPENCV_LOG_LEVEL", "OFF")
    warnings.filterwarnings("ignore", "Fail to import ``MultiScaleDeformableAttention")
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe's default encoding may not cover Unicode
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        module.run_subcommand(options)
    except BrokenPipeError:  # as in `mmsafas ... | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except (UserError, OSError, ModuleNotFoundError) as error:
        if is_user_code_error(error):
            raise
        sys.exit(f"mmsafas {options.subcommand}: error: {_format_error(error)}")
    except KeyboardInterrupt:
        sys.exit(130)


def _format_error(error: Exception) -> str:
    if isinstance(error, ModuleNotFoundError):  # as in the light install, which only runs bundles
        return f"{error.name} is needed and not installed"
    # An error from a data loader's worker arrives with that worker's traceback before it.
    return str(error).strip().rpartition(f"{UserError.__name__}: ")[2].replace("\n", " ")


def warn(message: str) -> None:
    """Print ``message`` to standard error as a warning."""
    print(f"warning: {message}", file=sys.stderr)
