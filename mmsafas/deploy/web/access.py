"""Access control: a bearer token or, if none is set, direct local requests only."""

import ipaddress
import os
import re
from collections.abc import Awaitable, Callable
from hmac import compare_digest
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials as Credentials
from fastapi.security import HTTPBearer

from mmsafas.deploy.web.peer import get_peer_uid
from mmsafas.errors import UserError

TOKEN_VARIABLE = "MMSAFAS_TOKEN"
MIN_TOKEN_LENGTH = 16

_PROXY_HEADER = re.compile(r"via|(x-)?forwarded.*|x-envoy-.*|.*-(real|client|connecting)-ip")
_BEARER = HTTPBearer(auto_error=False, description=f"The server's {TOKEN_VARIABLE}.")


def is_loopback(host: str) -> bool:
    """Return whether ``host`` is loopback. No name is resolved, since DNS records can change."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def read_token(host: str) -> str | None:
    """Return the token from the environment; other users could read a command-line argument.

    Raises:
        UserError: The token is invalid, or is unset although ``host`` is not loopback.
    """
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if not token and not is_loopback(host):
        raise UserError(
            f"--host {host!r} is not a loopback address, so it needs a token: "
            f"set {TOKEN_VARIABLE} to a secret of at least {MIN_TOKEN_LENGTH} characters"
        )
    if token and not re.fullmatch(rf"[!-~]{{{MIN_TOKEN_LENGTH},}}", token):
        raise UserError(
            f"{TOKEN_VARIABLE} must be at least {MIN_TOKEN_LENGTH} ASCII characters without spaces"
        )
    return token or None


def create_token_check(token: str) -> Callable[..., Awaitable[None]]:
    """Return a dependency that responds with 401 unless the request has the bearer ``token``."""

    async def check_token(bearer: Annotated[Credentials | None, Depends(_BEARER)]) -> None:
        if bearer is None or not compare_digest(bearer.credentials.encode(), token.encode()):
            reason = "send the token in the header Authorization: Bearer TOKEN"
            raise HTTPException(401, reason, {"WWW-Authenticate": "Bearer"})

    return check_token


async def require_local_request(request: Request) -> None:
    """Respond with 403 unless the request comes directly from the server's user and machine."""
    if reason := _get_rejection_reason(request):
        raise HTTPException(
            403,
            f"without a token, only direct local requests are accepted, but {reason}; "
            f"`mmsafas serve` accepts others once {TOKEN_VARIABLE} is set",
        )


def _get_rejection_reason(request: Request) -> str | None:
    """Return the first sign that ``request`` is remote or proxied, or None if there is none."""
    client, headers = request.client, request.headers
    if client is None or not is_loopback(client.host):
        return "the client's address is not loopback"
    if not _is_loopback_authority(headers.get("host", "")):  # also stops DNS rebinding
        return "the Host header is not localhost or a loopback address"
    if "origin" in headers and not _is_loopback_authority(headers["origin"].partition("://")[2]):
        return "the Origin header is not localhost or a loopback address"
    if any(map(_PROXY_HEADER.fullmatch, headers)):
        return "the request has a header that proxies add"
    if request.scope["http_version"] == "1.0":
        return "the request uses HTTP/1.0, as nginx does"
    # Recent nginx releases send exactly what a local client does, but run under their own account.
    # Root can read any token, and owns port forwarders such as WSL's.
    uid = get_peer_uid(client, server) if (server := request.scope.get("server")) else None
    if uid not in (None, 0) and uid != os.geteuid():
        return "the client runs under another user account, as a proxy does"
    return None


def _is_loopback_authority(authority: str) -> bool:
    return is_loopback(re.sub(r":\d+$", "", authority).strip("[]"))
