"""The scoring threads, and the limit on the number of pending requests."""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import cv2
from fastapi import HTTPException

MAX_PENDING = 64


class Workers:
    """One thread for each core. Threads are persistent, since each builds its own detector.

    Only the event loop's thread calls these methods, so ``pending`` needs no lock.
    """

    def __init__(self, max_pending: int = MAX_PENDING) -> None:
        self.pending, self._max_pending = 0, max_pending
        self.count = cv2.getNumberOfCPUs()  # respects affinity and CPU quotas
        self._threads = ThreadPoolExecutor(self.count)

    @contextmanager
    def reserve_slot(self) -> Iterator[None]:
        """Hold a slot, or respond with 503. Reserve before reading the upload, to bound memory."""
        if self.pending >= self._max_pending:
            raise HTTPException(503, "the server is busy; try again", {"Retry-After": "1"})
        self.pending += 1
        try:
            yield
        finally:
            self.pending -= 1

    def submit[T](self, function: Callable[..., T], *arguments: Any) -> asyncio.Future[T]:
        """Queue a call. Cancelling the future removes it, unless a thread has started it."""
        return asyncio.get_running_loop().run_in_executor(self._threads, function, *arguments)
