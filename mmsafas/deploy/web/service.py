"""The HTTP service: ``POST /v1/liveness``, a health check, metrics and OpenAPI docs."""

from functools import partial
from typing import Any

from fastapi import Depends, FastAPI, Request, Response
from fastapi.responses import JSONResponse
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from mmsafas import __version__
from mmsafas.deploy.web.access import create_token_check, require_local_request
from mmsafas.deploy.web.batching import Batcher
from mmsafas.deploy.web.errors import EXCEPTION_HANDLERS
from mmsafas.deploy.web.metrics import Metrics
from mmsafas.deploy.web.responses import ErrorResponse, HealthResponse, LivenessResponse
from mmsafas.deploy.web.server import warm_up_inferencer
from mmsafas.deploy.web.uploads import MAX_UPLOAD_MB, await_scoring, read_upload
from mmsafas.deploy.web.workers import MAX_PENDING, Workers
from mmsafas.inference.inferencer import FASInferencer

_FILE = {"type": "string", "format": "binary"}
_FORM = {"type": "object", "properties": {"file": _FILE}, "required": ["file"]}
_BODY = {"multipart/form-data": {"schema": _FORM}, "application/octet-stream": {"schema": _FILE}}


def create_service(
    inferencer: FASInferencer,
    *,
    token: str | None = None,
    scores: bool = False,
    cropped: bool = False,
    max_upload_mb: float = MAX_UPLOAD_MB,
    max_pending: int = MAX_PENDING,
) -> FastAPI:
    """Create the ASGI app of ``mmsafas serve``.

    Args:
        inferencer: The model that scores the uploads.
        token: The bearer token that predictions and metrics require. If None, only direct
            requests from the server's user and machine are accepted.
        scores: Include ``live_score`` in responses, although it guides an attacker.
        cropped: Uploads are face crops, so no detector runs.
        max_upload_mb: The upload size in MB above which the status is 413.
        max_pending: The number of requests in progress above which the status is 503.

    Raises:
        UserError: The detector cannot be loaded, or the model cannot score ``cropped``
            inputs.
    """
    warm_up_inferencer(inferencer, cropped)
    workers = Workers(max_pending)
    batcher = Batcher(partial(inferencer, cropped=cropped), workers)
    metrics = Metrics(lambda: workers.pending)
    access_check = Depends(create_token_check(token) if token else require_local_request)
    app = FastAPIOffline(
        title="mmsafas",
        summary="Classifies a face as live, or as a print or replay attack.",
        version=__version__,
        redoc_url=None,
        exception_handlers=EXCEPTION_HANDLERS,
    )

    access_errors = {401: "The token is missing or wrong."} if token else {403: "Not local."}
    upload_errors = {
        400: "The form does not have exactly one file.",
        408: "The upload timed out.",
        413: f"The upload exceeds {max_upload_mb:g} MB.",
        503: "Too many requests are pending.",
        504: "Scoring timed out.",
    }

    @app.post(
        "/v1/liveness",
        summary="Classify an image or a video",
        dependencies=[Depends(metrics.count_failures), access_check],
        openapi_extra={"requestBody": {"required": True, "content": _BODY}},
        response_model=LivenessResponse,
        responses=_describe_errors(access_errors | upload_errors),
    )
    async def predict_liveness(request: Request) -> Response:
        """Send the file as the body or in a form. An unreadable file's decision is "error"."""
        with workers.reserve_slot():
            upload = await read_upload(request, max_upload_mb)
            with metrics.seconds.time():
                result = await await_scoring(request, batcher.predict(upload))
        result["input"] = "upload"  # instead of its index in the batch
        if not scores:
            del result["live_score"]
        metrics.decisions.labels(result["decision"]).inc()
        return JSONResponse(result)

    @app.get("/health", summary="Health check")
    async def get_health() -> HealthResponse:
        return HealthResponse(status="ok", version=__version__)

    responses: dict = _describe_errors(access_errors) | {200: {"content": {"text/plain": {}}}}

    @app.get("/metrics", dependencies=[access_check], responses=responses)
    async def get_metrics() -> Response:
        """Return the metrics in Prometheus's text format."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return app


def _describe_errors(errors: dict[int, str]) -> dict[int | str, dict[str, Any]]:
    return {code: {"model": ErrorResponse, "description": text} for code, text in errors.items()}
