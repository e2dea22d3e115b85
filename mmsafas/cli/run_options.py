"""Arguments and output that ``train``, ``test`` and ``benchmark`` share."""

import os
from argparse import SUPPRESS, ArgumentParser, Namespace
from statistics import fmean
from typing import Any

from mmsafas.cli import warn
from mmsafas.errors import UserError


def add_cfg_options(parser: ArgumentParser) -> None:
    """Add ``--cfg-options`` to ``parser``."""
    parser.add_argument(
        "--cfg-options",
        nargs="+",
        action="extend",
        default=[],
        metavar="KEY=VALUE",
        help="override settings, as in train_cfg.max_epochs=10",
    )


def parse_cfg_options(args: Namespace) -> dict[str, Any]:
    """Return ``--cfg-options`` as a dict of dotted keys and parsed values."""
    from mmengine.config import DictAction

    if malformed := [option for option in args.cfg_options if "=" not in option]:
        raise UserError(f"--cfg-options takes KEY=VALUE, not {malformed[0]!r}")
    parsed = Namespace(options=None)
    DictAction([], "options")(None, parsed, args.cfg_options)
    return parsed.options


def add_run_arguments(parser: ArgumentParser) -> None:
    """Add the arguments that ``train`` and ``test`` share to ``parser``."""
    parser.add_argument("--data-root", metavar="ROOT", help="a directory of prepared domains")
    parser.add_argument(
        "--protocol", help="OCI_M (the default), another shipped one, or FILE.toml[:NAME]"
    )
    parser.add_argument("--sources", nargs="+", metavar="DOMAIN", help="domains to train on")
    parser.add_argument("--target", metavar="DOMAIN", help="the domain that stays unseen")
    parser.add_argument("--work-dir", metavar="DIR", help="the output directory")
    parser.add_argument("--device", help="cpu, cuda or mps (default: cuda if there is one)")
    parser.add_argument(
        "--launcher",
        choices=["none", "pytorch", "slurm", "mpi"],
        help="default: whichever started the processes",
    )
    # torch.distributed.launch, which mim uses, passes this; the rank is read from the environment.
    parser.add_argument("--local-rank", "--local_rank", help=SUPPRESS)
    add_cfg_options(parser)


def get_run_settings(args: Namespace) -> dict[str, Any]:
    """Return the keyword arguments of ``load_config`` that ``args`` sets."""
    names = ("data_root", "protocol", "sources", "target", "work_dir")
    options = parse_cfg_options(args) | ({"device": args.device} if args.device else {})
    return {name: getattr(args, name) for name in names} | {"options": options}


def print_result(result: dict[str, Any]) -> None:
    """Print the summary of a ``train`` or ``test`` result, in the first process only."""
    if os.environ.get("RANK", "0") == "0":
        if "threshold" in result:
            _print_metrics(result)
        print(f"Results are in {result['work_dir']}")


def _describe_test_set(result: dict[str, Any]) -> str:
    if names := result.get("calibrated_on"):
        return f"Domain {result['target']}; the threshold was calibrated on {', '.join(names)}"
    if "by_target" in result:
        return f"Protocol {result['protocol']}, its targets pooled"
    if result["target"] in result["sources"]:
        return f"Protocol {result['protocol']}, on the unseen part of {result['target']}"
    return f"Unseen domain {result['target']}"


def _print_metrics(result: dict[str, Any]) -> None:
    from mmsafas.evaluation.summary import describe_failures, get_reversed_scores_warning

    simulated = " (simulated data: no evidence of real accuracy)" if result["simulated"] else ""
    if "auc" in result:
        print(f"\n{_describe_test_set(result)}{simulated}")
        print("  AUC {auc:.4f}   HTER {hter:.2%}   TPR95 {paper_tpr95:.2%}".format_map(result))
        print(
            f"  HTER as in papers, its threshold picked on the target: {result['paper_hter']:.2%}"
        )
        if result["failure_to_acquire"]:
            print(f"  failed to acquire, and in none of those rates: {describe_failures(result)}")
            print(
                "  BPCER {bpcer:.2%}, and {bpcer_with_failures:.2%} with the failed live samples "
                "counted".format_map(result)
            )
        if by_target := result.get("by_target"):
            mean = {key: fmean(row[key] for row in by_target.values()) for key in ("auc", "hter")}
            for name, row in (*by_target.items(), ("mean", mean)):
                print(f"    AUC {row['auc']:.4f}   HTER {row['hter']:6.2%}   {name}")
    else:
        print(f"\nTrained on {', '.join(result['sources'])}{simulated}")
    print(f"  threshold {result['threshold']:.4f}: {result['threshold_source']}")
    if "rule" in result:
        print(f"  epoch {result['epoch']}, chosen by the rule {result['rule']}")
        print(f"  mean cosine of the planes at the end: {result['plane_cosine']:.4f}")
    if warning := get_reversed_scores_warning(result):
        warn(f"on {result['target']}, {warning}")
