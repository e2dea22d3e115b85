"""``mmsafas stock``: run one of mmpretrain's tools, unmodified, on an mmsafas config."""

import runpy
import sys
from argparse import REMAINDER, ArgumentParser, Namespace
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any

from mmsafas.cli.run_options import add_cfg_options, parse_cfg_options
from mmsafas.errors import UserError

#: These build a part of the config without a Runner, so they get a resolved copy of it.
_TOOLS_WITHOUT_DATA = ("vis_cam", "vis_scheduler")
_RESOLVED_TOOLS = (
    *_TOOLS_WITHOUT_DATA,
    *("analyze_results", "browse_dataset", "confusion_matrix", "verify_dataset", "vis_tsne"),
)


def add_arguments(parser: ArgumentParser) -> None:
    """Add the subcommand's arguments to ``parser``."""
    parser.add_argument(
        "tool", help="browse_dataset, vis_cam, vis_scheduler, get_flops, train, ..."
    )
    parser.add_argument("arguments", nargs=REMAINDER, help="the tool's arguments")


def run_subcommand(args: Namespace) -> None:
    """Run the subcommand."""
    from mmsafas.compat import find_package_directory, patch_upstream_tool

    scripts = find_package_directory("mmpretrain").glob(".mim/tools/**/*.py")
    tool, arguments = Path(args.tool).stem, list(args.arguments)
    if not (script := next((path for path in scripts if path.stem == tool), None)):
        raise UserError(f"mmpretrain has no tool {args.tool!r}")
    patch_upstream_tool(tool)
    with TemporaryDirectory() as directory:
        if tool in _RESOLVED_TOOLS:
            add_cfg_options(parser := ArgumentParser(add_help=False))
            overrides, arguments = parser.parse_known_args(arguments)
            for index, path in enumerate(map(Path, arguments)):
                if path.suffix == ".py" and path.is_file():
                    arguments[index] = output = f"{mkdtemp(dir=directory)}/{path.name}"
                    _resolve_for_tool(tool, path, parse_cfg_options(overrides)).dump(output)
        sys.argv = [str(script), *arguments]
        runpy.run_path(str(script), run_name="__main__")


def _resolve_for_tool(tool: str, path: Path, options: dict[str, Any]) -> Any:
    """Return the config at ``path`` with ``options``, and explicit data, views and schedule."""
    from mmengine.config import Config

    from mmsafas.config.loading import disable_downloads, select_protocol_values
    from mmsafas.config.resolution import resolve_config
    from mmsafas.datasets.transforms import bind_views
    from mmsafas.registry import MODELS

    (cfg := Config.fromfile(path)).merge_from_dict(options)
    protocol = str(cfg.get("protocol")).upper()
    with suppress(*[UserError] * (tool in _TOOLS_WITHOUT_DATA)):  # these need no data root
        resolved = resolve_config(cfg)
        cfg.update(resolved.loaders)
        protocol = resolved.protocol_name
    for key in {"train_cfg", "param_scheduler"} & {*cfg}:
        cfg[key] = select_protocol_values(cfg[key], protocol)
    if "FASClassifier" in str(cfg.get("model", {}).get("type")):
        cfg.update(bind_views(dict(cfg), MODELS.build(disable_downloads(cfg.model)).views))
    return cfg
