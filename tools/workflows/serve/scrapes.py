"""Answers Prometheus's requests for /metrics."""

from __future__ import annotations

import asyncio
from concurrent.futures import Executor

from prometheus_client import CollectorRegistry, generate_latest

from .http_server import HttpRequest, HttpResponse

# Every version of Prometheus reads this format, and so do the other scrapers.
_TEXT_FORMAT = "text/plain; version=0.0.4; charset=utf-8"


class ScrapeHandler:
    """Collects the metrics once at a time. Requests that arrive meanwhile share the result."""

    def __init__(self, registry: CollectorRegistry, *, executor: Executor) -> None:
        self._registry = registry
        self._executor = executor
        self._collection: asyncio.Future[bytes] | None = None

    async def __call__(self, _: HttpRequest) -> HttpResponse:
        if not self._collection or self._collection.done():
            loop = asyncio.get_running_loop()
            self._collection = loop.run_in_executor(self._executor, generate_latest, self._registry)
        return HttpResponse(body=await asyncio.shield(self._collection), content_type=_TEXT_FORMAT)
