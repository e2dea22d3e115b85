"""Responses to requests that get no prediction."""

import asyncio
from contextlib import suppress
from typing import Any

from fastapi import Request
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.types import Receive, Scope, Send

from mmsafas.deploy.web.responses import ErrorResponse

LINGER_SECONDS = 10


class _LingeringResponse(JSONResponse):
    """A response that discards the rest of the upload before the connection closes.

    A client that is still sending would otherwise get a TCP reset instead of the response.
    """

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start = {"status": self.status_code, "headers": self.raw_headers}
        await send({"type": "http.response.start", **start})
        await send({"type": "http.response.body", "body": self.body, "more_body": True})
        with suppress(TimeoutError):
            async with asyncio.timeout(LINGER_SECONDS):
                while (await receive()).get("more_body"):
                    pass
        await send({"type": "http.response.body"})


async def _respond_to_error(request: Request, error: Exception) -> JSONResponse:
    if not isinstance(error, HTTPException):  # only the log may show its message
        error = HTTPException(500, "internal server error; see the server's log")
    body = ErrorResponse(decision="error", reason=error.detail).model_dump()
    # On a connection that stays open, uvicorn discards the rest itself.
    connection = request.headers.get("connection", "").lower()
    if connection == "close" or request.scope["http_version"] == "1.0":
        return _LingeringResponse(body, error.status_code, error.headers)
    return JSONResponse(body, error.status_code, error.headers)


EXCEPTION_HANDLERS: dict[Any, Any] = dict.fromkeys([HTTPException, Exception], _respond_to_error)
