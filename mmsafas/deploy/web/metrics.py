"""Prometheus metrics. They contain no client data."""

from collections.abc import AsyncIterator, Callable
from typing import get_args

from fastapi import HTTPException
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from mmsafas.inference.aggregation import Decision


class Metrics:
    """The service's collectors. ``pending`` returns the number of requests in progress."""

    def __init__(self, pending: Callable[[], int]) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        Gauge("mmsafas_pending", "Requests in progress.", registry=registry).set_function(pending)
        self.decisions = Counter(
            "mmsafas_decisions", "Uploads with a decision.", ["decision"], registry=registry
        )
        self.seconds = Histogram(
            "mmsafas_decision_seconds", "From an upload's end to its decision.", registry=registry
        )
        self._failures = Counter("mmsafas_failures", "HTTP errors.", ["status"], registry=registry)
        for decision in get_args(
            Decision
        ):  # export zeros, so that a rate is defined from the start
            self.decisions.labels(decision)

    async def count_failures(self) -> AsyncIterator[None]:
        """Count the request's exception by HTTP status. This is a FastAPI dependency."""
        try:
            yield
        except Exception as error:
            status = error.status_code if isinstance(error, HTTPException) else 500
            self._failures.labels(status).inc()
            raise
