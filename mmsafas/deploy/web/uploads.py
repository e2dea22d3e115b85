"""Reading a request's file into memory, and awaiting its result, under size and time limits."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Awaitable

from fastapi import HTTPException, Request
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect

MAX_UPLOAD_MB = 50
#: Bounds how long a stalled client keeps its slot, or delays a shutdown.
UPLOAD_TIMEOUT_SECONDS = 60
#: From the end of an upload to its decision, including the time in the queue.
SCORING_TIMEOUT_SECONDS = 60
#: nginx's status for a client that disconnected. Only the metrics ever show it.
CLIENT_CLOSED_REQUEST = 499

# The parser logs every malformed form, sometimes with bytes of the upload.
logging.getLogger("python_multipart").setLevel(logging.CRITICAL)


class _InMemoryFormParser(MultiPartParser):
    spool_max_size = 0  # disables the rollover to a temporary file


async def read_upload(request: Request, max_mb: float = MAX_UPLOAD_MB) -> bytes:
    """Return the only file of a multipart form, or the body of any other request."""
    chunks = _stream_chunks(request, max_mb)
    is_form = request.headers.get("content-type", "").lower().startswith("multipart/form-data")
    try:
        async with asyncio.timeout(UPLOAD_TIMEOUT_SECONDS):
            if is_form:
                return await _read_form_file(request, chunks)
            return b"".join([chunk async for chunk in chunks])
    except TimeoutError:
        reason = f"the upload took over {UPLOAD_TIMEOUT_SECONDS} s"
        raise HTTPException(408, reason, {"Connection": "close"}) from None
    except ClientDisconnect:
        raise HTTPException(CLIENT_CLOSED_REQUEST, "the client disconnected") from None


async def await_scoring[T](request: Request, scoring: Awaitable[T]) -> T:
    """Await ``scoring``, and cancel it on a disconnect or a timeout. Read the body first."""
    task, disconnect = asyncio.ensure_future(scoring), asyncio.ensure_future(request.receive())
    try:
        async with asyncio.timeout(SCORING_TIMEOUT_SECONDS):
            await asyncio.wait([task, disconnect], return_when=asyncio.FIRST_COMPLETED)
        if not task.done():
            raise HTTPException(CLIENT_CLOSED_REQUEST, "the client disconnected")
        return task.result()
    except TimeoutError:
        raise HTTPException(504, f"scoring took over {SCORING_TIMEOUT_SECONDS} s") from None
    finally:
        task.cancel()
        disconnect.cancel()


async def _stream_chunks(request: Request, max_mb: float) -> AsyncGenerator[bytes]:
    """Yield the body, and respond with 413 once its declared or actual size exceeds ``max_mb``."""

    def check_size(size: int) -> None:
        if size > max_mb * 1e6:
            raise HTTPException(413, f"the upload exceeds the limit of {max_mb:g} MB")

    check_size(int(request.headers.get("content-length", 0)))
    byte_count = 0
    async for chunk in request.stream():
        check_size(byte_count := byte_count + len(chunk))
        yield chunk


async def _read_form_file(request: Request, chunks: AsyncGenerator[bytes]) -> bytes:
    try:
        form = await _InMemoryFormParser(request.headers, chunks, max_files=1).parse()
    except MultiPartException as error:
        raise HTTPException(400, f"the form cannot be read: {error.message}") from None
    try:
        for _, part in form.multi_items():
            if isinstance(part, UploadFile):
                return await part.read()
        raise HTTPException(400, "the form has no file")
    finally:
        await form.close()
