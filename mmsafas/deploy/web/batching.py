"""Batching of queued uploads, which raises the throughput of a loaded server."""

import asyncio
from collections.abc import Callable
from itertools import accumulate, islice
from math import ceil

from mmsafas.deploy.web.workers import Workers
from mmsafas.inference.inferencer import Result

MAX_BATCH_SIZE = 16
#: A large upload gains nothing from a batch, and would delay the others in it.
MAX_BATCH_BYTES = 4_000_000

type _Batch = dict[asyncio.Future[Result], bytes]


class Batcher:
    """A queue that never waits for a batch to fill, so a single request has no added latency."""

    def __init__(self, predict_batch: Callable[..., list[Result]], workers: Workers) -> None:
        self._predict_batch, self._workers = predict_batch, workers
        self._queue: _Batch = {}
        self._drains: list[asyncio.Task[None]] = []

    async def predict(self, upload: bytes) -> Result:
        """Return the result for ``upload``. Cancellation removes it from the queue."""
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._queue[future] = upload
        self._drains = [drain for drain in self._drains if not drain.done()]
        if len(self._drains) < self._workers.count:
            self._drains.append(asyncio.create_task(self._drain_queue()))
        try:
            return await future
        finally:
            self._queue.pop(future, None)

    async def _drain_queue(self) -> None:
        while self._queue:
            await self._score_batch(self._pop_batch())

    def _pop_batch(self) -> _Batch:
        batch_size = min(MAX_BATCH_SIZE, ceil(len(self._queue) / self._workers.count))
        byte_counts = accumulate(map(len, islice(self._queue.values(), batch_size)))
        batch_size = max(1, sum(byte_count <= MAX_BATCH_BYTES for byte_count in byte_counts))
        return {future: self._queue.pop(future) for future in list(islice(self._queue, batch_size))}

    async def _score_batch(self, batch: _Batch) -> None:
        if not (batch := {future: upload for future, upload in batch.items() if not future.done()}):
            return
        try:
            results = await self._workers.submit(self._predict_batch, tuple(batch.values()))
        except Exception as error:
            for future, upload in batch.items():
                if len(batch) > 1:  # one client's upload must not fail the others' requests
                    await self._score_batch({future: upload})
                elif not future.done():
                    future.set_exception(error)
        else:
            for future, result in zip(batch, results, strict=True):
                if not future.done():
                    future.set_result(result)
