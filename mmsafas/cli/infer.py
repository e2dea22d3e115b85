"""``mmsafas infer``, and the model arguments that other subcommands share."""

import gc
import json
import logging
import sys
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from mmsafas.errors import UserError


def add_model_arguments(parser: ArgumentParser, default: str | None = None) -> None:
    """Add the arguments that ``load_inferencer`` reads. ``default`` makes the model optional."""
    add = parser.add_argument
    model_help = "a checkpoint, a bundle's directory, or `starter`"
    model_help += f" (default: {default})" if default else ""
    add("model", nargs="?" if default else None, default=default, help=model_help)
    add("--cropped", action="store_true", help="the inputs are face crops already")
    add("--device", help="for a checkpoint: cpu, cuda:1 and so on")
    add("--detector", choices=["mtcnn", "yunet"], help="overrides the model's detector")
    add("--yunet", metavar="FILE", help="YuNet's weights")
    add("--landmarks", metavar="FILE", help="a landmark model, to measure occlusion")
    add("--max-occlusion", type=float, metavar="FRACTION", help="above it, no_face")
    add("--no-quality-gate", action="store_true", help="score poor images too; for research only")


@contextmanager
def _speed_up_torch_import() -> Iterator[None]:
    """Suspend garbage collection and block Triton while torch is first imported.

    Scanning torch's modules takes a quarter of a short run, and they are never garbage.
    Triton is
    needed only to compile, and reports frozen objects as leaks.
    """
    modules: dict[str, Any] = sys.modules
    if "torch" in modules:
        yield
        return
    modules["triton"] = None
    logging.getLogger("torch.utils.flop_counter").disabled = True  # it warns about Triton
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        del modules["triton"]


@_speed_up_torch_import()
def load_inferencer(args: Namespace, **options: Any) -> Any:
    """Build a ``FASInferencer`` from the arguments of ``add_model_arguments`` and ``options``."""
    from mmsafas.deploy import FASInferencer

    occlusion_meter = None
    if args.landmarks:
        from mmsafas.landmarks import Cascade

        occlusion_meter = Cascade.load(args.landmarks).occluded_share
    return FASInferencer(
        args.model,
        args.device,
        args.detector,
        args.yunet,
        occlusion_meter,
        args.max_occlusion,
        quality_gate=not args.no_quality_gate,
        **options,
    )


def add_arguments(parser: ArgumentParser) -> None:
    """Add the subcommand's arguments to ``parser``."""
    add_model_arguments(parser)
    add = parser.add_argument
    add("inputs", nargs="*", metavar="INPUT", help="images, videos and directories")
    add("--camera", type=int, metavar="N", help="classify this camera's video; 0 is the first")
    add("--clips", action="store_true", help="a directory's images are one clip")
    add("--benchmark-clips", action="store_true", help="score a clip by the test loop's few frames")
    add("--draw", metavar="DIR", help="save copies with the box and the decision")
    add("--batch-size", type=int, default=16, metavar="N")
    add("--json", action="store_true", help="one JSON object per line")


def run_subcommand(args: Namespace) -> None:
    """Print the decision on each input, or on a camera's video."""
    if bool(args.inputs) == (args.camera is not None):
        raise UserError("pass either some inputs or --camera, not both or neither")
    if not args.inputs and (args.clips or args.benchmark_clips or args.draw):
        raise UserError("--clips, --benchmark-clips and --draw are for files, not for --camera")
    inferencer = load_inferencer(args, benchmark_clips=args.benchmark_clips, channel_order="rgb")
    if args.inputs:
        results = inferencer.stream(
            args.inputs, args.cropped, args.clips, args.batch_size, args.draw
        )
    else:
        from mmsafas.deploy import LiveJudge
        from mmsafas.inference.camera import watch_camera

        results = watch_camera(LiveJudge(inferencer, cropped=args.cropped), args.camera)
    # Ctrl-C is the normal way to stop a camera.
    with closing(results), suppress(*(() if args.inputs else (KeyboardInterrupt,))):
        decisions = print_results(results, args.json)
    metadata = inferencer.network.metadata
    if not args.json:
        print(f"threshold {metadata.threshold:.4f}: {inferencer.threshold_source}")
    if metadata.simulated:
        print("note: this model was trained on simulated data", file=sys.stderr)
    if args.inputs:
        raise_for_errors(decisions)


def print_results(results: Iterable[dict[str, Any]], as_json: bool) -> Counter[str]:
    """Print each of ``results`` as it arrives, and return the count of each decision."""
    decisions = Counter[str]()
    for result in results:
        print(json.dumps(result) if as_json else _format_result(result), flush=True)
        decisions[result["decision"]] += 1
    return decisions


def raise_for_errors(decisions: Counter[str]) -> None:
    """Raise ``UserError``, and so exit with status 1, if any input had the decision ``error``."""
    if error_count := decisions["error"]:
        raise UserError(f"{error_count} of {decisions.total()} inputs could not be processed")


def _format_result(result: dict[str, Any]) -> str:
    notes = [result["reason"]] if result["reason"] else []
    if (result["faces"] or 0) > 1:
        notes.append(f"{result['faces']} faces; the primary one is at {result['box']}")
    if result["detector_is_fallback"]:
        notes.append(f"YuNet is unavailable, so {result['detector']} was used")
    if result["occlusion"] is not None and not result["reason"]:
        notes.append(f"{result['occlusion']:.0%} covered")
    if result["turned"]:
        notes.append(f"rotated upright by {result['turned']} degrees")
    if result["frames_seen"] > 1 and result["live_score"] is not None:
        notes.append(f"usable in {result['coverage']:.0%} of {result['frames_seen']} frames")
    score = "" if result["live_score"] is None else f"{result['live_score']:.4f}"
    name = result["input"] if result["input"].isprintable() else ascii(result["input"])
    line = f"{result['decision']:<11} {score:<8}{name}"
    line += f"  ({'; '.join(notes)})" if notes else ""
    return f"{line}\n  {result['heat_map']}" if result.get("heat_map") else line
