"""The listening socket, and the uvicorn server that runs an app on it."""

import asyncio
import signal
import socket
import sys
from collections.abc import Iterable

import numpy as np
import uvicorn
from fastapi import FastAPI
from uvicorn.protocols.http.h11_impl import H11Protocol

from mmsafas.errors import UserError
from mmsafas.inference.inferencer import FASInferencer

#: For a connection to send a request's headers, or to resume reading a response.
IDLE_TIMEOUT_SECONDS = 10


class _IdleTimeoutProtocol(H11Protocol):
    """HTTP/1.1 by h11, since httptools drops the body of a request that offers ``Upgrade: h2c``.

    uvicorn's own timeout starts only after a response, and any received byte cancels it.
    """

    _idle_timer: asyncio.TimerHandle

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._idle_timer = self.loop.call_later(IDLE_TIMEOUT_SECONDS, self._abort_if_idle)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._idle_timer.cancel()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._restart_idle_timer()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._restart_idle_timer()

    def _restart_idle_timer(self) -> None:
        self._idle_timer.cancel()
        self._idle_timer = self.loop.call_later(IDLE_TIMEOUT_SECONDS, self._abort_if_idle)

    def _abort_if_idle(self) -> None:
        if self.cycle is None or self.cycle.response_complete or self.flow.write_paused:
            self.transport.abort()


def warm_up_inferencer(inferencer: FASInferencer, cropped: bool) -> None:
    """Run one prediction, so that a detector that cannot load fails at start-up."""
    inferencer(np.zeros((64, 64, 3), np.uint8), cropped=cropped)


def open_listener(host: str, ports: Iterable[int]) -> socket.socket:
    """Listen on the first free port of ``ports``."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    for port in ports:
        try:
            listener = socket.create_server((host, port), family=family)
        except (OSError, OverflowError) as error:
            reason = str(getattr(error, "strerror", error)).partition(" (")[0].lower()
            continue
        # asyncio sets this only on its own sockets. Without it, each response is delayed 40 ms.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return listener
    raise UserError(f"cannot listen on {host}, port {port}: {reason}")


def get_url(listener: socket.socket) -> str:
    """Return the HTTP URL of ``listener``."""
    host, port, *_ = listener.getsockname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def create_server(app: FastAPI) -> uvicorn.Server:
    """Create a server that logs only errors, and therefore no client data."""
    config = uvicorn.Config(
        app,
        http=_IdleTimeoutProtocol,
        ws="none",
        proxy_headers=False,  # access control needs the socket's address, not a header's
        log_level="error",
        access_log=False,
    )
    return uvicorn.Server(config)


def run_server(app: FastAPI, listener: socket.socket) -> None:
    """Serve until SIGINT or SIGTERM, and then finish the requests in progress."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # uvicorn re-raises it after shutdown
    print(f"Listening on {get_url(listener)} (Ctrl+C stops it)", flush=True)
    create_server(app).run([listener])
