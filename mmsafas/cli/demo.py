"""``mmsafas demo``: serve the demo page on the loopback address."""

from argparse import ArgumentParser, Namespace

from mmsafas.cli.infer import add_model_arguments, load_inferencer
from mmsafas.cli.serve import require_serve_extra


def add_arguments(parser: ArgumentParser) -> None:
    """Add the subcommand's arguments to ``parser``."""
    add_model_arguments(parser, default="starter")
    parser.add_argument("--port", type=int, help="on 127.0.0.1 (default: the first free from 7860)")


def run_subcommand(args: Namespace) -> None:
    """Load the model and serve the page until a signal arrives."""
    with require_serve_extra():
        from mmsafas.deploy.web import server
        from mmsafas.deploy.web.demo import create_demo

    app = create_demo(load_inferencer(args), args.model, args.cropped)
    ports = range(7860, 7960) if args.port is None else [args.port]
    server.run_server(app, server.open_listener("127.0.0.1", ports))
