"""The demo page's app, which classifies files and webcam frames for local clients only."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from math import ceil
from pathlib import Path
from typing import Any

from fastapi import Depends, FastAPI, HTTPException, Request, Response
from PIL import Image

from mmsafas.deploy.web.access import require_local_request
from mmsafas.deploy.web.errors import EXCEPTION_HANDLERS
from mmsafas.deploy.web.server import warm_up_inferencer
from mmsafas.deploy.web.uploads import await_scoring, read_upload
from mmsafas.deploy.web.workers import Workers
from mmsafas.faces.detection import downscale_image
from mmsafas.inference.inferencer import FASInferencer, Result
from mmsafas.inference.streaming import LiveJudge
from mmsafas.media.encoding import encode_jpeg, to_data_uri
from mmsafas.media.images import MediaDecodeError, read_image

PAGE_DIRECTORY = Path(__file__).with_name("page")
MAX_PREVIEW_SIDE = 1024
#: A camera's state, which holds its last faces, is deleted after this long without a frame.
CAMERA_TIMEOUT_SECONDS = 3.0
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Cache-Control": "no-store",
}


def create_demo(inferencer: FASInferencer, name: str, cropped: bool = False) -> FastAPI:
    """Create the ASGI app of ``mmsafas demo``. The page shows ``name`` as the model's name."""
    warm_up_inferencer(inferencer, cropped)
    workers, cameras = Workers(), _CameraSessions(lambda: LiveJudge(inferencer, cropped=cropped))
    app = FastAPI(
        openapi_url=None,
        dependencies=[Depends(require_local_request)],
        exception_handlers=EXCEPTION_HANDLERS,
    )
    app.frontend("/", directory=PAGE_DIRECTORY)

    @app.middleware("http")
    async def add_headers(request: Request, call_next: Callable[..., Awaitable[Response]]) -> Any:
        response = await call_next(request)
        response.headers.update(_HEADERS)
        return response

    @app.get("/model")
    async def describe_model() -> dict[str, Any]:
        return {"name": name, "simulated": inferencer.network.metadata.simulated}

    @app.post("/file")
    async def predict_file(request: Request) -> Result:
        with workers.reserve_slot():
            upload = await read_upload(request)
            scoring = workers.submit(_predict_with_preview, inferencer, upload, cropped)
            return await await_scoring(request, scoring)

    @app.post("/cameras/{camera}")
    async def predict_frame(camera: str, request: Request) -> Result:
        with workers.reserve_slot(), cameras.acquire_judge(camera) as judge:
            upload = await read_upload(request)
            # A PIL image is RGB, whatever the inferencer's channel_order.
            scoring = workers.submit(lambda: judge.update(Image.fromarray(read_image(upload))))
            try:
                return await await_scoring(request, scoring)
            except MediaDecodeError as error:
                raise HTTPException(400, str(error)) from None

    return app


class _CameraSessions:
    """A ``LiveJudge`` for each camera that is sending frames."""

    def __init__(self, create_judge: Callable[[], LiveJudge]) -> None:
        self._create_judge = create_judge
        self._idle: dict[str, tuple[LiveJudge, asyncio.TimerHandle]] = {}

    @contextmanager
    def acquire_judge(self, camera: str) -> Iterator[LiveJudge]:
        """Yield the camera's ``LiveJudge``. It leaves ``_idle``, so no two threads share it."""
        if camera in self._idle:
            judge, timer = self._idle.pop(camera)
            timer.cancel()
        else:
            judge = self._create_judge()
        yield judge
        call_later = asyncio.get_running_loop().call_later
        self._idle[camera] = judge, call_later(CAMERA_TIMEOUT_SECONDS, self._idle.pop, camera, None)


def _predict_with_preview(inferencer: FASInferencer, upload: bytes, cropped: bool) -> Result:
    """Return the result with a JPEG preview, since browsers cannot decode every input format."""
    (result,) = inferencer(upload, cropped=cropped)
    if result["decision"] == "error":
        return result
    labeled = result | {"decision": result["decision"].replace("_", " ")}
    image = inferencer.visualize(upload, labeled)
    height, width = image.shape[:2]
    scale = min(1, MAX_PREVIEW_SIDE / max(height, width))
    preview = downscale_image(image, (ceil(width * scale), ceil(height * scale)))
    return result | {"preview": to_data_uri(encode_jpeg(preview), "jpeg")}
