"""``mmsafas export``: write a checkpoint as a verified ONNX bundle."""

from argparse import ArgumentParser, Namespace

from mmsafas.cli import warn


def add_arguments(parser: ArgumentParser) -> None:
    """Add the subcommand's arguments to ``parser``."""
    parser.add_argument("checkpoint", help="a checkpoint, or `starter`")
    parser.add_argument("--out", required=True, metavar="DIR", help="the bundle's new directory")
    parser.add_argument("--yunet", metavar="FILE", help="YuNet's weights, for the bundle")
    int8 = parser.add_argument_group("quantization")
    int8.add_argument("--int8", metavar="DATA", help="quantize, if faster and as accurate on DATA")
    int8.add_argument("--split", help="use only this split of DATA, such as dev")
    int8.add_argument("--cropped", action="store_true", help="DATA's raw files are face crops")


def run_subcommand(args: Namespace) -> None:
    """Export the checkpoint, and print the result of its verification."""
    from mmsafas.deploy.export import export
    from mmsafas.errors import UserError
    from mmsafas.faces.detection import YUNET_UNAVAILABLE_MESSAGE

    if (args.split or args.cropped) and not args.int8:
        raise UserError("--split and --cropped require --int8 DATA")
    difference, lacks_yunet, int8 = export(
        args.checkpoint, args.out, args.yunet, args.int8, split=args.split, cropped=args.cropped
    )
    if int8:
        print(f"Wrote {args.out}. Its network is {int8.speedup:.1f}x as fast in int8: {int8}.")
        if int8.was_calibrated:
            warn(f"the calibration's error bound does not hold in int8; calibrate {args.out}")
    else:
        print(f"Wrote {args.out}. Its scores are within {difference:.1e} of PyTorch's.")
    if lacks_yunet:
        warn(f"the bundle has no detector, so MTCNN will need torch: {YUNET_UNAVAILABLE_MESSAGE}")
