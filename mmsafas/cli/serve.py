"""``mmsafas serve``: run the HTTP service."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager

from mmsafas.cli.infer import add_model_arguments, load_inferencer
from mmsafas.errors import UserError


def add_arguments(parser: ArgumentParser) -> None:
    """Add the subcommand's arguments to ``parser``."""
    add_model_arguments(parser)
    parser.add_argument("--host", default="127.0.0.1", help="needs MMSAFAS_TOKEN unless loopback")
    parser.add_argument("--port", type=int, default=8000, metavar="N", help="default: 8000")
    parser.add_argument(
        "--scores", action="store_true", help="return live_score, which guides an attacker"
    )
    parser.add_argument("--max-upload", type=float, metavar="MB", help="larger uploads get 413")
    parser.add_argument("--max-pending", type=int, metavar="N", help="further requests get 503")


def run_subcommand(args: Namespace) -> None:
    """Load the model and serve it until a signal arrives."""
    options = {"max_upload_mb": args.max_upload, "max_pending": args.max_pending}
    limits = {name: limit for name, limit in options.items() if limit is not None}
    if not all(limit > 0 for limit in limits.values()):
        raise UserError(f"--max-upload and --max-pending must be above 0, got {limits}")
    with require_serve_extra():
        from mmsafas.deploy.web import access, server
        from mmsafas.deploy.web.service import create_service

    token = access.read_token(args.host)
    app = create_service(
        load_inferencer(args), token=token, scores=args.scores, cropped=args.cropped, **limits
    )
    server.run_server(app, server.open_listener(args.host, [args.port]))


@contextmanager
def require_serve_extra() -> Iterator[None]:
    """Turn a failed import in the block into a ``UserError`` that names the extra."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise UserError(f"{error.name} is not installed; install the extra `serve`") from None
