"""Runs the server of `sgxprof serve`, from its first request to the signal that ends it."""

import asyncio
import contextlib
import gc
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

from prometheus_client import CollectorRegistry

from ..progress import say
from . import listening
from .http_server import Handler, HttpRequest, HttpResponse, HttpServer
from .profile_requests import ProfileHandler
from .scrapes import ScrapeHandler

# This is Python's default. sgxprof's other commands are short, and let far more garbage gather.
_OBJECTS_BETWEEN_COLLECTIONS = 700


def serve(registry: CollectorRegistry, *, address: str, with_pprof: bool) -> None:
    """Serve the registry's metrics, and return after SIGTERM, SIGHUP or Ctrl-C."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    with listening.listen(address) as listener, ThreadPoolExecutor(max_workers=1) as executor:
        routes: dict[str, Handler] = {
            "/": _front_page,
            "/metrics": ScrapeHandler(registry, executor=executor),
            "/debug/pprof/profile": ProfileHandler(is_enabled=with_pprof),
        }
        asyncio.run(_run_until_signal(HttpServer(routes), listener))


async def _front_page(_: HttpRequest) -> HttpResponse:
    """This page reads no enclave, so it suits a check that the server is alive."""
    return HttpResponse(body=b"This is sgxprof. Its metrics are at /metrics.\n")


async def _run_until_signal(server: HttpServer, listener: socket.socket) -> None:
    serving = asyncio.create_task(server.run(listener))
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        # Under nohup, for example, SIGHUP is to stay ignored.
        if signal.getsignal(number) != signal.SIG_IGN:
            asyncio.get_running_loop().add_signal_handler(number, serving.cancel)
    say(f"Serving {listening.url_of(listener)}/metrics")
    with contextlib.suppress(asyncio.CancelledError):
        await serving
